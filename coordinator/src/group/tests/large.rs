//! Large groups: what a change costs, and assignments that wait for the tick.

use super::classic::{identity, offering};
use super::consumer::{first, request};
use super::*;
use crate::group::classic::Phase;

/// Members come and go one a millisecond, and the group ticks every 250 ms.
fn one_by_one(it: &mut Coordinator, members: u32, mut act: impl FnMut(&mut Coordinator, &str)) {
    for index in 0..members {
        act(it, &format!("member {index}"));
        it.now += Duration::from_millis(1);
        if index % 250 == 249 {
            it.tick_after(0);
        }
    }
    it.tick_after(0);
}

fn patient_reader() -> MemberMetadata {
    MemberMetadata { session_timeout_ms: 60_000, ..reader_of(&["t"]) }
}

/// Counts allocations, since copying a member or a partition's entry takes at least one.
#[track_caller]
fn assert_cost_is_near_linear(run: impl Fn(&mut Coordinator, u32)) {
    let [few, many] = [200, 2000].map(|members| {
        let mut it = Coordinator::with_topics(&[("t", 2 * members)]);
        it.is_unchecked = true;
        allocation_counter::measure(|| run(&mut it, members)).count_total
    });
    assert!(many <= 20 * few, "ten times the members made {many} allocations instead of {few}");
}

#[track_caller]
fn assert_each_has_two(it: &Coordinator) {
    it.assert_exclusive();
    assert_eq!(it.group().state(), GroupState::Stable);
    assert!(it.members().all(|(_, member)| member.assigned().count() == 2));
}

#[test]
fn ten_times_the_native_members_cost_at_most_twenty_times_the_work() {
    assert_cost_is_near_linear(|it, members| {
        one_by_one(it, members, |it, id| it.join(id, patient_reader()).unwrap());
        one_by_one(it, members, |it, id| it.heartbeat(id, it.member(id).version, &[]).unwrap());
        assert_each_has_two(it);
        one_by_one(it, members, |it, id| it.leave(id, false));
        assert!(it.stored.is_empty());
    });
}

#[test]
fn ten_times_the_members_of_the_consumer_protocol_cost_at_most_twenty_times_the_work() {
    assert_cost_is_near_linear(|it, members| {
        one_by_one(it, members, |it, id| {
            let mut join = first(id);
            join.metadata.session_timeout_ms = 60_000;
            it.send(join).unwrap();
        });
        one_by_one(it, members, |it, id| {
            let told = it.report(id, None);
            it.report(id, Some(&told));
        });
        assert_each_has_two(it);
        one_by_one(it, members, |it, id| _ = it.send(request(id, -1)).unwrap());
    });
}

#[test]
fn ten_times_the_classic_members_cost_at_most_twenty_times_the_work() {
    assert_cost_is_near_linear(|it, members| {
        it.initial_rebalance_delay = Duration::from_millis(100);
        one_by_one(it, members, |it, id| {
            let (who, member) = (identity(id, -1), offering(&["range"]));
            it.step(|group, step| group.classic_join(&who, true, "consumer", member, step))
                .unwrap();
        });
        it.tick_after(100);
        assert_eq!(it.group().classic.metadata.phase(), Phase::Syncing);
        assert_eq!(it.group().size(), members as usize);
    });
}

/// A group that has just used up its budget, and whose last member has no target yet.
fn after_a_burst() -> (Coordinator, String) {
    let mut it = Coordinator::with_topics(&[("t", 4000)]);
    let postponed = (0..100).map(|index| format!("member {index}")).find(|id| {
        it.join(id, patient_reader()).unwrap();
        it.member(id).target.is_empty()
    });
    (it, postponed.expect("the budget runs out"))
}

#[test]
fn a_member_whose_target_is_postponed_expects_more_and_gets_it_at_the_next_tick() {
    for restarts in [false, true] {
        let (mut it, id) = after_a_burst();
        assert!(it.member(&id).expects_more());
        if restarts {
            it.restart();
        }
        it.tick_after(0);
        assert!(it.woken.contains(&id));
        assert_eq!(it.member(&id).target.len(), 4000 / it.group().size());
    }
}

#[test]
fn a_group_is_rebalancing_until_a_leavers_partitions_have_been_assigned() {
    let (mut it, id) = after_a_burst();
    (0..2).for_each(|_| it.tick_after(0));
    it.heartbeat("member 0", it.member("member 0").version, &[]).unwrap();
    assert_eq!(it.group().state(), GroupState::Stable);
    it.leave(&id, false);
    assert_eq!(it.group().state(), GroupState::Rebalancing);
    it.tick_after(0);
    assert_eq!(it.group().state(), GroupState::Stable);
    assert_eq!(it.members().map(|(_, member)| member.assigned().count()).sum::<usize>(), 4000);
}

#[test]
fn a_large_group_that_has_been_quiet_hands_over_at_once() {
    let (mut it, _) = after_a_burst();
    it.tick_after(1000);
    it.leave("member 0", false);
    assert_eq!(it.members().map(|(_, member)| member.assigned().count()).sum::<usize>(), 4000);
}

#[test]
fn a_small_group_hands_over_at_once_even_a_thousand_times_a_second() {
    let mut it = Coordinator::with_topics(&[("t", 4)]);
    it.join("stays", patient_reader()).unwrap();
    one_by_one(&mut it, 3000, |it, id| {
        it.join(id, patient_reader()).unwrap();
        it.heartbeat("stays", it.member("stays").version, &[]).unwrap();
        assert_eq!(it.member(id).assigned().count(), 2);
        it.leave(id, false);
        assert_eq!(it.member("stays").assigned().count(), 4);
    });
}
