use super::rig::TODAY;
use super::windows::{closed, counting};
use super::{Job, Rig, events, ms};
use crate::aggregate::count;
use crate::engine::Node;
use crate::{Time, Window};

const LIMIT: usize = 40;

fn limited(mut rig: Rig) -> Rig {
    rig.layout.max_entries = LIMIT;
    rig.crash();
    rig
}

fn two_partitions() -> Rig {
    limited(counting(Window::tumbling(ms(1)), Time::event(ms(0)), 2))
}

/// Stores this many records for each of 200 milliseconds.
fn fill(rig: &mut Rig, place: (usize, u32), density: i64) {
    (0..200 * density).for_each(|number| rig.append(place, (number / density, TODAY), ("a", 0)));
}

#[test]
fn a_sparse_partition_waits_for_a_dense_one() {
    let mut rig = two_partitions();
    fill(&mut rig, (0, 0), 1);
    fill(&mut rig, (0, 1), 10);
    while rig.read_in_turn() {}
    assert_eq!(closed(&mut rig), Vec::from_iter((0..199).map(|at| (at, at + 1, 11))));
}

#[test]
fn inputs_that_meet_only_in_a_later_step_are_kept_abreast() {
    for densities in [[1, 10], [10, 1]] {
        let (job, window) = (Job::default(), || Window::tumbling(ms(1)));
        let [first, second] = ["first", "second"].map(|it| events(&job, it, Time::event(ms(0))));
        let counts = first.group_by_key().window("one", window(), count()).closed;
        let both = counts.map(drop).merge(second.map(drop)).group_by(|()| ());
        both.window("two", window(), count()).closed.map(|it| it.value).to_json("counts");
        let mut rig = limited(Rig::new(job, 1));
        (0..2).for_each(|input| fill(&mut rig, (input, 0), densities[input]));
        while rig.read_in_turn() {}
        assert_eq!(rig.take::<i64>("counts"), [1 + densities[1]; 199]);
    }
}

#[test]
fn nobody_waits_for_a_partition_that_has_nothing_to_read() {
    let mut rig = two_partitions();
    fill(&mut rig, (0, 0), 1);
    rig.append((0, 1), (0, TODAY), ("a", 0));
    while rig.entries() < LIMIT - 1 {
        assert!(rig.read_in_turn() && rig.engine.too_far_ahead().is_empty());
    }
}

/// Gives partition 1 to another copy, has partition 0 read on in a backlog, and tells who must wait.
fn hand_over(rig: &mut Rig) -> Vec<(usize, u32)> {
    rig.engine.release(Node::Input(0), 1);
    (0..100).for_each(|read| rig.input_partition(0, 0).set_position(read, Some(1000)));
    Vec::from_iter(rig.engine.too_far_ahead())
}

#[test]
fn a_partition_of_another_copy_is_waited_for_however_little_state_this_one_has() {
    let mut rig = counting(Window::tumbling(ms(1)), Time::event(ms(0)), 2);
    fill(&mut rig, (0, 0), 1);
    fill(&mut rig, (0, 1), 1000);
    (0..100).for_each(|_| assert!(rig.read_in_turn()));
    assert!(rig.entries() < 12);
    assert_eq!(hand_over(&mut rig), [(0, 0)]);
    rig.crash();
    assert_eq!(hand_over(&mut rig), [(0, 0)]);
}

#[test]
fn what_is_left_of_the_last_reply_is_no_backlog() {
    let mut rig = two_partitions();
    rig.settle();
    for (position, unread, is_behind) in
        [(50, Some(50), false), (60, Some(11), true), (99, None, true)]
    {
        rig.input_partition(0, 0).set_position(position, unread);
        assert_eq!(rig.input_partition(0, 0).backlog().is_some(), is_behind);
    }
}

#[test]
fn a_small_lead_is_allowed_with_half_of_the_memory_in_use() {
    let mut rig = limited(counting(Window::tumbling(ms(1)), Time::event(ms(20)), 2));
    (0..2).for_each(|_| rig.append((0, 0), (0, TODAY), ("a", 0)));
    (0..2).for_each(|partition| fill(&mut rig, (0, partition), 1));
    while rig.read_in_turn() {
        assert!(rig.engine.too_far_ahead().is_empty());
    }
    assert_eq!(closed(&mut rig).len(), 179);
}
