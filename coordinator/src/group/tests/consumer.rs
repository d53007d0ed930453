//! Kafka's consumer protocol (KIP-848), one rule at a time.

use ErrorKind::*;

use super::*;
use crate::group::classic::Identity;

pub(super) type Logs = BTreeSet<LogId>;

/// A heartbeat that says nothing has changed.
pub(super) fn request(id: &str, epoch: i32) -> ConsumerHeartbeat {
    let metadata = MemberMetadata { is_kafka: true, ..reader_of(&[]) };
    ConsumerHeartbeat { id: id.into(), epoch, metadata, topics: None, pattern: None, owned: None }
}

pub(super) fn first(id: &str) -> ConsumerHeartbeat {
    ConsumerHeartbeat { topics: Some(vec!["t".into()]), owned: Some(Logs::new()), ..request(id, 0) }
}

pub(super) fn as_static(mut request: ConsumerHeartbeat) -> ConsumerHeartbeat {
    request.metadata.static_id = "s".into();
    request
}

impl Coordinator {
    /// Takes a heartbeat as the broker does, and returns what the member is told to have.
    pub(super) fn send(&mut self, request: ConsumerHeartbeat) -> Result<Logs> {
        self.step(|group, step| group.consumer_heartbeat(&request, step))?;
        if request.is_leaving() {
            return Ok(Logs::new());
        }
        self.step(|group, step| {
            Ok(group.consumer_reply(&request.id, step)?.assigned().map(|(log, _)| log).collect())
        })
    }

    /// A heartbeat in the member's latest epoch, which may say what it owns.
    pub(super) fn report(&mut self, id: &str, owned: Option<&Logs>) -> Logs {
        self.send(ConsumerHeartbeat {
            owned: owned.cloned(),
            ..request(id, self.member(id).epoch())
        })
        .unwrap()
    }

    fn commit_in_epoch(&mut self, id: &str, generation: i32, log: LogId) -> Result<()> {
        let who = Identity { id: id.into(), generation, ..Identity::default() };
        self.commit_as(Committer::Kafka(&who), log)
    }
}

/// Member `a` got both partitions in epoch 1, and has not heard that `b` has come for one.
struct Handover {
    it: Coordinator,
    kept: Logs,
    moving: Logs,
}

fn handover() -> Handover {
    let mut it = Coordinator::with_topics(&[("t", 2)]);
    assert_eq!((it.send(first("a")).unwrap().len(), it.member("a").epoch()), (2, 1));
    assert_eq!(it.send(first("b")), Ok(Logs::new()));
    let [kept, moving] = ["a", "b"].map(|id| it.member(id).target.clone());
    Handover { it, kept, moving }
}

#[test]
fn a_partition_moves_when_its_owner_reports_that_it_has_gone() {
    let Handover { mut it, kept, moving } = handover();
    assert_eq!(it.send(request("a", 1)).as_ref(), Ok(&kept));
    // It has reported nothing since it was told of both, and then it reports that it has both.
    for owned in [None, Some(&(&kept | &moving)), None] {
        it.report("a", owned);
        assert_eq!(it.report("b", None), Logs::new());
    }
    it.report("a", Some(&kept));
    assert_eq!(it.report("b", None), moving);
}

#[test]
fn a_report_from_before_the_revocation_frees_nothing_until_the_member_has_heard_of_it() {
    let Handover { mut it, moving, .. } = handover();
    it.send(ConsumerHeartbeat { owned: Some(Logs::new()), ..request("a", 1) }).unwrap();
    assert_eq!(it.report("b", None), Logs::new());
    it.report("a", None);
    assert_eq!(it.report("b", None), moving);
}

#[test]
fn a_partition_that_a_member_was_never_told_of_moves_on_without_a_report() {
    let Handover { mut it, .. } = handover();
    it.send(request("a", -1)).unwrap();
    it.send(first("c")).unwrap();
    it.report("b", None);
    assert_eq!(it.report("c", None).len(), 1);
}

#[test]
fn after_a_restart_a_member_may_own_anything_until_it_reports() {
    let Handover { mut it, kept, moving } = handover();
    it.restart();
    assert_eq!((it.report("a", None), it.report("b", None)), (kept.clone(), Logs::new()));
    it.report("a", Some(&kept));
    assert_eq!(it.report("b", None), moving);
}

#[test]
fn a_member_that_never_lets_go_is_evicted() {
    let Handover { mut it, .. } = handover();
    let evicted_after = (0..100).find(|_| {
        let outcome = it.send(request("a", it.member("a").epoch()));
        it.report("b", None);
        it.tick_after(500);
        outcome.is_err_and(|error| error.kind() == MemberEvicted)
    });
    assert_eq!(evicted_after, Some(11));
    it.tick_after(500);
    assert_eq!(it.report("b", None).len(), 2);
}

#[test]
fn a_silent_member_loses_its_partitions() {
    let Handover { mut it, .. } = handover();
    it.tick_after(1000);
    assert_eq!(it.report("b", None).len(), 0);
    it.tick_after(1);
    assert_eq!((it.report("b", None).len(), kind(it.send(request("a", 1)))), (2, MemberEvicted));
}

#[test]
fn an_epoch_that_was_never_given_is_refused() {
    let Handover { mut it, .. } = handover();
    let log = it.logs("t")[0];
    for epoch in [it.member("a").epoch() + 1, i32::MAX, -3, i32::MIN] {
        assert_eq!(kind(it.send(request("a", epoch))), PartitionLost);
        assert_eq!(kind(it.commit_in_epoch("a", epoch, log)), PartitionLost);
    }
}

#[test]
fn a_member_whose_epoch_has_run_out_is_fenced_and_begins_again_at_1() {
    let mut it = Coordinator::with_topics(&[("t", 1)]);
    it.send(first("a")).unwrap();
    it.end += 1 << 31;
    it.grow("t", 1);
    it.tick_after(0);
    assert_eq!(kind(it.send(request("a", it.member("a").epoch()))), PartitionLost);
    assert_eq!((it.send(first("a")).unwrap().len(), it.member("a").epoch()), (2, 1));
}

#[test]
fn a_member_that_joins_again_holds_nothing_from_before() {
    let Handover { mut it, kept, moving } = handover();
    assert_eq!((it.send(first("a")).unwrap(), it.report("b", None)), (kept, moving));
}

#[test]
fn a_member_that_is_behind_may_commit_only_where_it_has_held_the_lease_since() {
    let Handover { mut it, kept, moving } = handover();
    let [stays, moves] = [&kept, &moving].map(|logs| *logs.first().unwrap());
    assert_eq!(it.commit_in_epoch("a", 1, moves), Ok(()));
    it.report("a", Some(&kept));
    assert_eq!(it.commit_in_epoch("a", 1, stays), Ok(()));
    assert_eq!(kind(it.commit_in_epoch("a", 1, moves)), PartitionLost);

    it.send(request("b", -1)).unwrap();
    assert_eq!(kind(it.commit_in_epoch("a", 1, moves)), PartitionLost);
    assert_eq!(it.commit_in_epoch("a", it.member("a").epoch(), moves), Ok(()));
    assert_eq!(kind(it.commit_in_epoch("b", 1, moves)), MemberEvicted);
}

#[test]
fn topics_and_the_pattern_each_stay_until_they_are_changed() {
    let mut it = Coordinator::with_topics(&[("t", 1), ("u", 2)]);
    it.send(first("a")).unwrap();
    let mut change = |topics: Option<Vec<String>>, pattern: Option<&str>| {
        let (pattern, epoch) = (pattern.map(str::to_owned), it.member("a").epoch());
        it.send(ConsumerHeartbeat { topics, pattern, ..request("a", epoch) }).unwrap().len()
    };
    assert_eq!([change(None, Some("u.*")), change(None, None)], [3, 3]);
    assert_eq!([change(Some(vec![]), None), change(None, Some(""))], [2, 0]);
}

#[test]
fn a_static_id_is_held_until_its_member_leaves_and_its_partitions_wait_for_the_next() {
    let mut it = Coordinator::with_topics(&[("t", 2)]);
    it.send(first("a")).unwrap();
    it.send(as_static(first("old"))).unwrap();
    let kept = it.report("a", None);
    it.report("a", Some(&kept));
    let (had, epoch) = (it.report("old", None), it.member("a").epoch());
    assert_eq!(kind(it.send(as_static(first("new")))), GroupActive);

    it.send(as_static(request("old", -2))).unwrap();
    assert_eq!(it.send(as_static(first("new"))), Ok(had));
    assert_eq!(
        (it.member("a").epoch(), kind(it.send(as_static(request("old", 1))))),
        (epoch, MemberReplaced)
    );

    it.send(as_static(request("new", -2))).unwrap();
    it.tick_after(1000);
    assert_eq!(it.report("a", None), kept);
    it.tick_after(1);
    assert_eq!(it.report("a", None).len(), 2);
}

#[test]
fn a_forced_seek_evicts_only_the_members_that_hold_its_partitions() {
    let Handover { mut it, kept, .. } = handover();
    it.report("a", Some(&kept));
    it.commit_as(Committer::Forced, *kept.first().unwrap()).unwrap();
    assert_eq!((kind(it.send(request("a", 1))), it.report("b", None).len()), (MemberEvicted, 2));
}

#[test]
fn topics_are_cut_alike_once_most_members_ask_for_ranges() {
    let mut it = Coordinator::with_topics(&[("t", 4), ("u", 4)]);
    for (id, prefers_range, has_majority) in
        [("a", false, false), ("b", true, false), ("c", true, true)]
    {
        let mut request = ConsumerHeartbeat { pattern: Some("u".into()), ..first(id) };
        request.metadata.prefers_range = prefers_range;
        it.send(request).unwrap();
        assert_eq!(it.group().uses_range_assignor(), has_majority);
    }
    let target = |id| Vec::from_iter(it.member(id).target.iter().map(|log| log.partition));
    assert_eq!(["a", "b", "c"].map(target), [&[0, 1, 0, 1][..], &[2, 2], &[3, 3]]);
}
