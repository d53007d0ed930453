use super::*;
use crate::ErrorKind;

fn roster() -> Roster {
    let holder = Holder {
        member_id: "m".into(),
        commits: crate::Commits::WhenDone,
        finished: Arc::default(),
    };
    Roster { holder: Some(holder), ..Roster::default() }
}

fn lease(partition: u32, lease: u64) -> v1::Lease {
    v1::Lease { topic: "t".into(), topic_id: "id".into(), partition, lease, bookmark: None }
}

fn assign<const N: usize>(roster: &mut Roster, leases: [v1::Lease; N]) {
    let version = roster.version + 1;
    roster.assign(v1::Assignment { version, leases: leases.into(), expects_more: false });
}

fn partitions(claims: &[Arc<Claim>]) -> Vec<u32> {
    claims.iter().map(|claim| claim.partition).collect()
}

fn news(roster: &mut Roster) -> Vec<String> {
    let text = |news| match news {
        News::Assigned(claims) => format!("assigned {:?}", partitions(&claims)),
        News::Revoked(claims) => format!("revoked {:?}", partitions(&claims)),
        News::Lost(claims) => format!("lost {:?}", partitions(&claims)),
        News::Rewound(places) => format!("rewound {}", places.len()),
        News::Trouble(error) | News::Ended(error) => error.to_string(),
    };
    roster.news.drain(..).map(text).collect()
}

#[test]
fn an_assignment_announces_only_what_changed_and_keeps_what_is_revoked() {
    let roster = &mut roster();
    assign(roster, [lease(0, 1), lease(1, 1)]);
    let kept = Arc::clone(&roster.claims()[0]);
    assign(roster, [lease(0, 1), lease(1, 1)]);
    assign(roster, [lease(0, 1), lease(2, 3)]);
    assert_eq!(news(roster), ["assigned [0, 1]", "revoked [1]", "assigned [2]"]);
    assert!(Arc::ptr_eq(&kept, &roster.claims()[0]));
    assert_eq!((roster.version, partitions(&roster.finishing)), (3, vec![1]));
    assert_eq!(partitions(&roster.claims()), [0, 2, 1]);
}

#[test]
fn a_new_lease_loses_the_old_claim_and_begins_at_its_bookmark() {
    let roster = &mut roster();
    assign(roster, [lease(0, 1)]);
    let bookmark = Some(v1::Bookmark { offset: 9, epoch: 4, ..Default::default() });
    assign(roster, [v1::Lease { bookmark, ..lease(0, 2) }]);
    assert_eq!(news(roster), ["assigned [0]", "lost [0]", "assigned [0]"]);
    let [claim] = roster.claims().try_into().unwrap();
    assert_eq!((claim.lease, claim.committed()), (2, Some(Place { offset: Offset(9), epoch: 4 })));
}

#[test]
fn a_topic_is_revoked_before_its_namesake_is_assigned() {
    let roster = &mut roster();
    assign(roster, [lease(0, 1)]);
    assign(roster, [v1::Lease { topic_id: "new".into(), ..lease(0, 1) }]);
    assert_eq!(news(roster), ["assigned [0]", "revoked [0]", "assigned [0]"]);
}

#[test]
fn the_end_of_a_membership_leaves_no_claim() {
    let roster = &mut roster();
    assign(roster, [lease(0, 1), lease(1, 1)]);
    assign(roster, [lease(0, 1)]);
    roster.lose_all();
    assert_eq!(news(roster), ["assigned [0, 1]", "revoked [1]", "lost [0]"]);
    assert_eq!((roster.claims().len(), roster.expects_more), (0, true));
}

#[test]
fn complaints_do_not_pile_up() {
    let roster = &mut roster();
    for round in [["first", "second"], ["third", "fourth"]] {
        round.iter().for_each(|text| roster.complain(ErrorKind::Unavailable.because(*text)));
        assert_eq!(news(roster), [round[0]]);
    }
}
