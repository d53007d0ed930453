//! Bookmarks that wait for a transaction's outcome.

use super::*;

#[test]
fn a_pending_bookmark_keeps_its_partition_from_a_new_member() {
    for (commits, expected) in [(COMMIT, 1), (ABORT, 0)] {
        let (mut rig, txn_ref) = rig_with(&[]);
        rig.add(None, "a");
        rig.mark("g", "t", 0).unwrap();
        rig.mark_in(&txn_ref, 1).unwrap().sync().unwrap();
        rig.cut_power();
        let member = rig.enter("a");
        assert_eq!(Vec::from_iter(member.grants.iter().map(|it| it.partition)), [1]);
        assert_eq!(rig.marks("g"), [0]);

        rig.finish(&txn_ref, commits).unwrap();
        let grants = rig.news("a", member.version).unwrap().grants;
        let grant = grants.iter().find(|it| it.partition == 0).unwrap();
        assert_eq!(grant.bookmark.as_ref().unwrap().offset, expected);
    }
}

#[test]
fn of_a_plain_and_a_pending_bookmark_the_later_wins() {
    let (mut rig, txn_ref) = rig_with(&[]);
    (0..3).for_each(|_| rig.add(None, "a"));
    rig.mark_in(&txn_ref, 2).unwrap().sync().unwrap();
    rig.mark("g", "t", 1).unwrap();
    rig.cut_power();
    let next = rig.finish(&txn_ref, COMMIT).unwrap();
    assert_eq!(rig.marks("g"), [1]);
    rig.mark_in(&next, 3).unwrap().sync().unwrap();
    rig.finish(&next, COMMIT).unwrap();
    assert_eq!(rig.marks("g"), [3]);
}

#[test]
fn a_topic_that_is_made_again_gets_nothing_of_the_old_ones_transaction() {
    let (mut rig, txn_ref) = rig_with(&[]);
    rig.create("other", 1, &[]);
    rig.add(&txn_ref, "old");
    rig.write_in(Some(&txn_ref), "other", 0, "kept").unwrap().sync().unwrap();
    rig.mark_in(&txn_ref, 1).unwrap().sync().unwrap();
    rig.delete_topic("t").unwrap();
    rig.create("t", 1, &[]);
    rig.add(None, "new");
    assert_eq!(rig.seen(), ["new"]);

    rig.finish(&txn_ref, COMMIT).unwrap();
    rig.cut_power();
    rig.run_tasks();
    assert_eq!(rig.get("t").replicas[0].watermarks().written, Offset(1));
    assert_eq!((rig.values("other", 0), rig.group_names()), (vec!["kept".into()], vec![]));
}
