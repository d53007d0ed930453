//! A backup's points: which are kept, and restoring one of them or one of its topics.

use serde_json::Value;

use super::*;
use crate::fixture::{copy, fixture};

fn times(broker: &Broker, flags: &str) -> Vec<Value> {
    let points = broker.json(&format!("restore --from copy --list{flags}"));
    points.as_array().unwrap().iter().map(|point| point["time"].clone()).collect()
}

/// Takes a point, and returns its time. The next one gets a later time.
fn back_up(broker: &Broker, flags: &str) -> Value {
    let time = broker.json(&format!("backup --to copy{flags}"))["time"].take();
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    eventually("the clock has moved", || Some(now()) > time.as_u64());
    time
}

fn topics(broker: &Broker) -> Vec<Value> {
    broker.json("topic list").as_array().unwrap().iter().map(|it| it["name"].clone()).collect()
}

#[test]
fn the_last_seven_points_are_kept_and_share_their_files() {
    let mut broker = Broker::start();
    broker.ok("topic create t -p 1");
    fill(&broker, 1000);
    let mut taken = Vec::new();
    for number in 0..9 {
        broker.put_numbers("t", 0, number..number + 1);
        taken.push(back_up(&broker, ""));
    }
    assert_eq!(times(&broker, ""), taken[2..]);
    let files = files_in(&broker.folder().join("copy"));
    assert!(files.iter().map(|it| it.metadata().unwrap().len()).sum::<u64>() < 1_200_000);
    broker.fails(
        &format!("restore --from copy --data-dir new --at {}", taken[1]),
        1,
        "no point at",
    );
    assert!(!broker.folder().join("new").exists());

    let table = broker.ok("restore --from copy --list");
    let shown = table.lines().nth(2).unwrap().split(' ').next().unwrap();
    let just_before = (taken[5].as_i64().unwrap() - 1).to_string();
    for (at, last) in [(shown, "3\n"), (&just_before, "4\n"), ("-0s", "8\n")] {
        restore_with(&mut broker, &format!(" --at {at}"));
        assert_eq!(broker.ok("consume t -o -1 -e"), last, "{at}");
    }
    broker.fails("restore --from copy --data-dir new --at yesterday", 2, "a time is such as");
}

#[test]
fn a_higher_number_to_keep_is_remembered_and_the_files_of_dropped_points_go() {
    let broker = Broker::start();
    broker.ok("topic create t -p 1");
    fill(&broker, 100);
    let mut taken = vec![back_up(&broker, " --keep 9")];
    let stored = segment(&broker);
    broker.ok("topic delete t --yes");
    taken.extend((0..8).map(|_| back_up(&broker, "")));
    assert_eq!(times(&broker, ""), taken);
    assert!(stored.exists());

    let last = broker.json("backup --to copy --keep 1");
    assert_eq!(last["points"], 1);
    assert_eq!(last["files"], files_in(&broker.folder().join("copy/files")).len());
    assert!(!stored.exists());
    assert_eq!(broker.json("backup --to copy")["points"], 2);
    broker.fails("backup --to copy --keep 0", 2, "--keep");
}

#[test]
fn a_topic_that_was_deleted_before_the_last_backup_is_restored_alone() {
    let mut broker = locked(&[]);
    for topic in ["lost -p 2", "t -p 1", "unused"] {
        broker.ok(&format!("topic create {topic}"));
    }
    fill(&broker, 100);
    back_up(&broker, "");
    broker.put_numbers("lost", 1, 0..5);
    broker.ok("consume lost -g g -n 2");
    broker.ok("consume t -g g -n 1");
    let mut open = broker.sh("produce t --atomic").spawn();
    open.write("never\n");
    eventually("it is written", || broker.ok("consume t -e --uncommitted").contains("never"));
    let before = back_up(&broker, "");
    open.wait().success();
    broker.ok("topic delete lost --yes");
    let after = back_up(&broker, "");

    let points = broker.json("restore --from copy --list");
    assert_eq!(points[1]["topics"], json!(["lost", "t", "unused"]));
    assert_eq!(points[2]["topics"], json!(["t", "unused"]));
    assert_eq!(times(&broker, " --topic lost").last(), Some(&before));
    let line = "restore --from copy --data-dir new --topic";
    broker.fails(&format!("{line} lost --at {after}"), 1, r#"does not have the topic "lost""#);
    broker.fails(&format!("{line} typo"), 1, r#"no point of the backup has the topic "typo""#);

    // The other topics' files are not even read.
    fs::remove_file(segment(&broker)).unwrap();
    restore_with(&mut broker, " --topic lost");
    assert_eq!(topics(&broker), ["lost"]);
    broker.ok(&format!("txn abort {}", broker.json("txn list --open")[0]["id"].as_str().unwrap()));
    assert_eq!(broker.ok("consume lost -g g -e"), "2\n3\n4\n");
    assert_eq!(broker.json("user list").as_array().unwrap().len(), 2);
    broker.terminate();
    broker.ok("log verify --data-dir data");
}

#[test]
fn going_back_to_an_earlier_point_and_backing_up_again_harms_no_later_point() {
    let mut broker = Broker::start();
    broker.ok("topic create t -p 1");
    broker.put_numbers("t", 0, 0..2);
    let first = back_up(&broker, "");
    broker.put_numbers("t", 0, 2..4);
    let second = back_up(&broker, "");
    restore_with(&mut broker, &format!(" --at {first}"));
    broker.put_numbers("t", 0, 7..8);
    let third = back_up(&broker, " --replace");
    let fourth = back_up(&broker, " --full");
    for (at, expected) in
        [(first, "0 1 "), (second, "0 1 2 3 "), (third, "0 1 7 "), (fourth, "0 1 7 ")]
    {
        restore_with(&mut broker, &format!(" --at {at}"));
        assert_eq!(broker.ok("consume t -e").replace('\n', " "), expected);
    }
}

#[test]
fn a_backup_into_a_folder_of_format_1_keeps_that_folders_point() {
    let mut broker = Broker::start();
    copy(&fixture("backup-1").join("backup"), &broker.folder().join("copy"));
    let old = times(&broker, "").remove(0);
    broker.ok("topic create new");
    let new = back_up(&broker, " --replace");
    assert_eq!(times(&broker, ""), [old, new]);

    restore_with(&mut broker, " --topic orders");
    let token = fs::read_to_string(fixture("backup-1").join("token")).unwrap();
    let read = broker.sh("consume orders -e").env("TIDELOG_TOKEN", token.trim()).run();
    assert_eq!(read.success(), "tea\n");
}
