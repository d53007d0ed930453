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

#[test]
fn the_lag_is_unknown_while_a_partition_is_out_of_service() {
    let mut broker = broker_with_digits(2);
    broker.ok("group seek g t --to 4");
    broker.terminate();
    let log = &broker.json("log inspect t -p 1 --data-dir data")[0];
    let folder = broker.data_dir().join("logs").join(log["folder"].as_str().unwrap());
    std::fs::remove_file(folder.join(log["segments"][0]["file"].as_str().unwrap())).unwrap();
    broker.restart();

    let printed = |line| String::from_utf8(broker.try_sh(line).stdout).unwrap();
    assert!(has_row(&printed("group describe g"), "Lag unknown"));
    let group: Value = serde_json::from_str(&printed("group describe g --json")).unwrap();
    let lags = [&group["lag"], &group["offsets"][0]["lag"], &group["offsets"][1]["lag"]];
    assert_eq!(json!(lags), json!([null, 6, null]));
}

#[test]
fn a_user_deletes_a_group_only_with_a_right_on_all_that_would_go() {
    let broker = crate::access::locked(&[]);
    for topic in ["shown", "secret"] {
        broker.ok(&format!("topic create {topic}"));
        broker.ok(&format!("group seek g {topic} --to end"));
    }
    broker.ok("topic create g.secret.stream-state");
    broker.ok("acl grant ann admin --group g");
    broker.ok("acl grant ann read --topic shown");
    let as_ann = |verb: &str| {
        let command = broker.sh(&format!("group {verb} g --yes")).env("TIDELOG_USER", "ann");
        command.env("TIDELOG_PASSWORD", crate::access::password_of("ann")).run()
    };
    for (verb, then_grant) in [("delete", "g.*"), ("reset", "secret")] {
        let refusal = as_ann(verb).failure(1);
        assert!(refusal.contains("has no right") && !refusal.contains("secret"), "{refusal}");
        broker.ok(&format!("acl grant ann read --topic {then_grant}"));
        if verb == "delete" {
            assert!(as_ann(verb).failure(1).contains("`delete`"));
            broker.ok("acl grant ann admin --topic g.*");
        }
        assert_eq!(broker.committed("g"), [0, 0]);
    }
    as_ann("delete").success();
    assert_eq!(broker.json("group list"), json!([]));
    assert_eq!(broker.json("topic list").as_array().unwrap().len(), 2);
}
