use super::*;
use crate::consumer::position::FetchPosition;
use crate::{ErrorKind, Offset};

fn state() -> MemberState {
    let owner = Owner {
        member_id: "m".into(),
        commits: crate::Commits::WhenDone,
        finished: Arc::default(),
    };
    MemberState { owner: Some(owner), ..MemberState::default() }
}

fn lease(partition: u32, lease: u64) -> v1::Lease {
    v1::Lease { topic: "t".into(), topic_id: "id".into(), partition, lease, bookmark: None }
}

fn assign<const N: usize>(state: &mut MemberState, leases: [v1::Lease; N]) {
    let version = state.version + 1;
    state.assign(v1::Assignment { version, leases: leases.into(), expects_more: false });
}

fn partitions(partitions: &[Arc<OwnedPartition>]) -> Vec<u32> {
    partitions.iter().map(|owned| owned.partition).collect()
}

fn events(state: &mut MemberState) -> Vec<String> {
    let text = |events| match events {
        GroupEvent::Assigned(owned) => {
            format!("assigned {:?}", partitions(&owned))
        }
        GroupEvent::Revoked(owned) => {
            format!("revoked {:?}", partitions(&owned))
        }
        GroupEvent::Lost(owned) => format!("lost {:?}", partitions(&owned)),
        GroupEvent::Rewound(positions) => format!("rewound {}", positions.len()),
        GroupEvent::Error(error) | GroupEvent::Ended(error) => error.to_string(),
    };
    state.events.drain(..).map(text).collect()
}

#[test]
fn an_assignment_announces_only_what_changed_and_keeps_what_is_revoked() {
    let state = &mut state();
    assign(state, [lease(0, 1), lease(1, 1)]);
    let kept = Arc::clone(&state.partitions()[0]);
    assign(state, [lease(0, 1), lease(1, 1)]);
    assign(state, [lease(0, 1), lease(2, 3)]);
    assert_eq!(events(state), ["assigned [0, 1]", "revoked [1]", "assigned [2]"]);
    assert!(Arc::ptr_eq(&kept, &state.partitions()[0]));
    assert_eq!((state.version, partitions(&state.finishing)), (3, vec![1]));
    assert_eq!(partitions(&state.partitions()), [0, 2, 1]);
}

#[test]
fn a_new_lease_loses_the_partition_and_begins_at_its_bookmark() {
    let state = &mut state();
    assign(state, [lease(0, 1)]);
    let bookmark = Some(v1::Bookmark { offset: 9, epoch: 4, ..Default::default() });
    assign(state, [v1::Lease { bookmark, ..lease(0, 2) }]);
    assert_eq!(events(state), ["assigned [0]", "lost [0]", "assigned [0]"]);
    let [owned] = state.partitions().try_into().unwrap();
    assert_eq!(
        (owned.lease, owned.committed()),
        (2, Some(FetchPosition { offset: Offset(9), epoch: 4 }))
    );
}

#[test]
fn a_topic_is_revoked_before_its_namesake_is_assigned() {
    let state = &mut state();
    assign(state, [lease(0, 1)]);
    assign(state, [v1::Lease { topic_id: "new".into(), ..lease(0, 1) }]);
    assert_eq!(events(state), ["assigned [0]", "revoked [0]", "assigned [0]"]);
}

#[test]
fn the_end_of_a_membership_leaves_no_partition() {
    let state = &mut state();
    assign(state, [lease(0, 1), lease(1, 1)]);
    assign(state, [lease(0, 1)]);
    state.lose_all();
    assert_eq!(events(state), ["assigned [0, 1]", "revoked [1]", "lost [0]"]);
    assert_eq!((state.partitions().len(), state.expects_more), (0, true));
}

#[test]
fn errors_do_not_pile_up() {
    let state = &mut state();
    for round in [["first", "second"], ["third", "fourth"]] {
        round.iter().for_each(|text| state.report_error(ErrorKind::Unavailable.because(*text)));
        assert_eq!(events(state), [round[0]]);
    }
}
