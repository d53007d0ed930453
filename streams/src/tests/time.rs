use super::rig::TODAY;
use super::windows::{closed, counting};
use super::{Job, Rig, events, ms};
use crate::aggregate::count;
use crate::{Time, Window};

const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const IDLE: i64 = 30 * SECOND;

/// The start and count of each window, from records with event and append times, all in `unit`s.
fn counts(time: Time, unit: i64, records: &[(i64, i64)]) -> Vec<(i64, u64)> {
    let mut rig = counting(Window::tumbling(ms(unit)), time, 1);
    records
        .iter()
        .for_each(|(event, append)| rig.append((0, 0), (event * unit, append * unit), ("a", 0)));
    rig.finish();
    closed(&mut rig).into_iter().map(|(start, _, count)| (start / unit, count)).collect()
}

#[test]
fn the_two_clocks_give_different_windows() {
    let records = [(0, 2), (1, 3), (1, 3), (1, 5), (2, 5), (2, 5)];
    assert_eq!(counts(Time::event(ms(0)), SECOND, &records), [(0, 1), (1, 3), (2, 2)]);
    assert_eq!(counts(Time::Append, SECOND, &records), [(2, 1), (3, 2), (5, 3)]);
}

#[test]
fn lateness_decides_whether_a_delayed_record_counts() {
    let records = [(3, 5), (16, 24), (27, 29), (12, 30)];
    assert_eq!(counts(Time::event(ms(10 * MINUTE)), MINUTE, &records), [(3, 1), (16, 1), (27, 1)]);
    assert_eq!(
        counts(Time::event(ms(25 * MINUTE)), MINUTE, &records),
        [(3, 1), (12, 1), (16, 1), (27, 1)]
    );
}

fn two_partitions() -> Rig {
    counting(Window::tumbling(ms(10)), Time::event(ms(0)), 2)
}

#[test]
fn a_record_is_late_by_its_own_partition_and_a_window_closes_on_the_lowest() {
    let mut rig = two_partitions();
    [(0, 1), (0, 50), (0, 2), (1, 3)]
        .into_iter()
        .for_each(|(at, time)| rig.send((0, at), "a", time));
    assert_eq!((closed(&mut rig), rig.take::<i64>("late")), (vec![], vec![2]));
    rig.send((0, 1), "a", 10);
    assert_eq!(closed(&mut rig), [(0, 10, 2)]);
}

fn fall_silent(rig: &mut Rig, partition: u32, silence: i64) {
    rig.input_partition(0, partition).caught_up(TODAY + silence, None, IDLE);
    rig.settle();
}

#[test]
fn a_silent_partition_stops_holding_the_others_back_until_it_speaks() {
    let mut rig = two_partitions();
    [1, 15].into_iter().for_each(|time| rig.send((0, 0), "a", time));
    fall_silent(&mut rig, 1, IDLE - 1);
    assert_eq!(closed(&mut rig), []);
    fall_silent(&mut rig, 1, IDLE);
    assert_eq!(closed(&mut rig), [(0, 10, 1)]);

    // Its own watermark has not passed this record, but the window has gone.
    rig.send((0, 1), "a", 2);
    rig.send((0, 0), "a", 50);
    assert_eq!((closed(&mut rig), rig.take::<i64>("late")), (vec![], vec![2]));
    rig.send((0, 1), "a", 20);
    assert_eq!(closed(&mut rig), [(10, 20, 1)]);
}

#[test]
fn when_all_are_silent_the_furthest_watermark_holds() {
    let mut rig = two_partitions();
    [(0, 25), (1, 1)].into_iter().for_each(|(at, time)| rig.send((0, at), "a", time));
    [0, 1].into_iter().for_each(|partition| fall_silent(&mut rig, partition, IDLE));
    assert_eq!((closed(&mut rig), rig.entries()), (vec![(0, 10, 1)], 1));
}

#[test]
fn a_time_over_an_hour_ahead_counts_but_moves_no_watermark() {
    let (mut rig, limit) =
        (counting(Window::tumbling(ms(10)), Time::event(ms(0)), 1), TODAY + 60 * MINUTE);
    [1, limit + 1, 2].into_iter().for_each(|time| rig.send((0, 0), "a", time));
    assert_eq!((closed(&mut rig), rig.summary.ahead, rig.summary.late), (vec![], 1, 0));
    rig.send((0, 0), "a", limit);
    assert_eq!(closed(&mut rig), [(0, 10, 2)]);
    rig.finish();
    assert_eq!(closed(&mut rig), [(limit, limit + 10, 2)]);
}

#[test]
fn append_time_passes_by_the_clock_of_the_broker() {
    let mut rig = counting(Window::tumbling(ms(5 * SECOND)), Time::Append, 2);
    rig.append((0, 0), (0, SECOND), ("a", 0));
    rig.settle();
    for (clock, expected) in [(6 * SECOND - 1, vec![]), (6 * SECOND, vec![(0, 5 * SECOND, 1)])] {
        (0..2).for_each(|partition| {
            rig.input_partition(0, partition).caught_up(TODAY, Some(clock), IDLE)
        });
        rig.settle();
        assert_eq!(closed(&mut rig), expected);
    }
}

#[test]
fn an_idle_partition_with_unread_records_is_waited_for() {
    let mut rig = two_partitions();
    fall_silent(&mut rig, 1, IDLE);
    for (partition, time) in [(0, 1), (1, 2), (0, 50), (1, 50)] {
        rig.append((0, partition), (time, TODAY), ("a", time));
    }
    rig.settle_without(1);
    assert_eq!(closed(&mut rig), []);
    rig.settle();
    assert_eq!((closed(&mut rig), rig.summary.late), (vec![(0, 10, 2)], 0));
}

#[test]
fn silence_does_not_make_the_results_of_a_step_late() {
    let job = Job::default();
    let (raw, again) = events(&job, "in", Time::event(ms(0))).fork();
    let sessions = again.group_by_key().window("sessions", Window::session(ms(100)), count());
    let both = sessions.closed.map(drop).merge(raw.map(drop));
    both.group_by(|()| ())
        .window("all", Window::tumbling(ms(1)), count())
        .closed
        .map(|it| it.value)
        .to_json("counts");
    let mut rig = Rig::new(job, 1);
    for (key, time) in [("a", 1), ("b", 2), ("d", 50)] {
        rig.send((0, 0), key, time);
    }
    fall_silent(&mut rig, 0, IDLE);
    rig.append((0, 0), (500, TODAY), ("a", 0));
    while !rig.commit() || rig.read(0) {}
    rig.finish();
    assert_eq!((rig.take::<u64>("counts").iter().sum::<u64>(), rig.summary.late), (8, 0));
}

#[test]
fn processing_time_is_the_clock_of_the_job() {
    let mut rig = counting(Window::tumbling(ms(SECOND)), Time::Processing, 1);
    [77, 5].into_iter().for_each(|time| rig.send((0, 0), "a", time));
    assert_eq!(closed(&mut rig), []);
    rig.input_partition(0, 0).tick(TODAY + SECOND);
    rig.settle();
    assert_eq!(closed(&mut rig), [(TODAY, TODAY + SECOND, 2)]);
}
