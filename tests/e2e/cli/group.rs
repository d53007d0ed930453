//! `tidelog group`.

use super::*;

#[test]
fn describe_shows_each_bookmark_and_its_lag() {
    let broker = broker_with_digits(2);
    broker.ok("group seek g t --to 4 -p 0");
    broker.ok("group seek g t --to end -p 1");

    let group = broker.json("group describe g");
    assert_eq!([&group["name"], &group["state"]], ["g", "empty"]);
    assert_eq!((&group["members"], &group["lag"]), (&json!([]), &json!(6)));
    let offsets = &group["offsets"];
    assert_eq!(offsets[0]["topic"], "t");
    assert_eq!(column(offsets, "partition"), [0, 1]);
    assert_eq!(column(offsets, "committed"), [4, 10]);
    assert_eq!(column(offsets, "end_offset"), [10, 10]);
    assert_eq!(column(offsets, "lag"), [6, 0]);
    assert_eq!(column(offsets, "lag_ms")[1], 0);
    assert!(has_row(&broker.ok("group describe g"), "t 1 10 10 0 0s -"));
    let listed = json!([{"name": "g", "state": "empty", "members": 0, "topics": ["t"]}]);
    assert_eq!(broker.json("group list"), listed);
    broker.fails("group describe other", 1, "other");
}

#[test]
fn seek_takes_every_form_of_position_and_prints_both_offsets() {
    let broker = broker_with_digits(1);
    let mut old = "-".to_owned();
    for (to, new) in [
        ("5", 5),
        ("+1", 6),
        ("-3", 7),
        ("@2000", 2),
        ("@-1h", 10),
        ("@-1h --time append", 0),
        ("end", 10),
        ("start", 0),
    ] {
        let printed = broker.ok(&format!("group seek g t --to {to}"));
        assert!(has_row(&printed, &format!("t 0 {old} {new}")), "{to}:\n{printed}");
        assert_eq!(broker.ok("consume t -g g --peek -e"), lines(new..10), "{to}");
        old = new.to_string();
    }
}

#[test]
fn a_dry_run_or_a_refused_seek_moves_nothing() {
    let broker = broker_with_digits(1);
    broker.ok("group seek g t --to 5");
    let moves = broker.json("group seek g t --to end --dry-run");
    let expected = json!([{"topic": "t", "partition": 0, "old_offset": 5, "new_offset": 10}]);
    assert_eq!(moves["offsets"], expected);
    broker.fails("group seek g t --to 11", 1, "11");
    broker.fails("group seek g t --to 1 -p 0,7", 1, "7");
    assert_eq!(broker.committed("g"), [5]);
}

#[test]
fn a_reset_group_reads_from_the_start_again() {
    let broker = broker_with_digits(1);
    broker.ok("consume t -g g -e");
    broker.fails("group reset g", 1, "--yes");
    assert_eq!(broker.ok("consume t -g g -e"), "");
    assert_eq!(broker.json("group reset g --yes")["bookmarks"], 1);
    assert_eq!(broker.ok("consume t -g g -e"), lines(0..10));
}

#[test]
fn deleting_needs_yes_and_goes_on_past_a_missing_group() {
    let broker = broker_with_digits(2);
    broker.ok("consume t -g a -e");
    broker.ok("consume t -g z -e");
    broker.fails("group delete a z", 1, r#"groups "a", "z", with 4 bookmarks"#);
    assert_eq!(broker.committed("a"), [10, 10]);
    broker.fails("group delete a missing z --yes", 1, "missing");
    assert_eq!(broker.json("group list"), json!([]));
}
