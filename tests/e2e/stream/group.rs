//! `tidelog window -g`: state that outlives a run.

use serde_json::json;

use super::{Count, broker_with, count, counts, put, values};
use crate::cli::Shell;
use crate::harness::{Broker, assert_has, eventually};

const JOB: &str = "window in --tumbling 10ms --lateness 5ms --by key -g g --to out";
const TOPICS: [&str; 2] = ["g.window.stream-shuffle", "g.window.stream-state"];

/// Runs to the end, and gives all that has ever been written.
fn run(broker: &Broker, flags: &str) -> Vec<Count> {
    broker.ok(&format!("{JOB} -e{flags}"));
    counts(values(broker, "out"))
}

fn after_one_run() -> Broker {
    let broker = broker_with("in out", 1);
    put(&broker, 0, &[("a", 1), ("a", 16)]);
    assert_eq!(run(&broker, ""), [count(0, 10, "a", 1)]);
    broker
}

#[test]
fn the_next_run_has_the_open_windows_and_the_watermark() {
    let mut broker = after_one_run();
    broker.ok("topic compact g.window.stream-state");
    broker.restart();
    put(&broker, 0, &[("a", 9), ("a", 12), ("b", 25)]);
    assert_has(broker.try_sh(&format!("{JOB} -e")).stderr, "1 record was late, of 3 read");
    assert_eq!(run(&broker, ""), [count(0, 10, "a", 1), count(10, 20, "a", 2)]);
    assert_eq!(broker.ok("consume out -e -f %k%d,"), "a9,a19,");

    // The settings, the watermarks, and the one window that is open.
    broker.ok("topic compact g.window.stream-state");
    let state = broker.try_sh("consume g.window.stream-state -e --json").json_lines();
    assert_eq!(
        state.iter().filter(|it| it["value"].is_string() || it["value_base64"].is_string()).count(),
        3
    );
    assert_eq!(broker.ok("consume g.window.stream-shuffle -e"), "");
    assert_eq!(broker.json("txn list"), json!([]));
}

#[test]
fn silence_counts_across_runs_that_are_too_short_to_see_it() {
    let broker = broker_with("in out", 2);
    put(&broker, 0, &[("a", 1), ("a", 16)]);
    assert_eq!(run(&broker, " --idle 1h"), []);
    eventually("the empty partition lets go", || {
        run(&broker, " --idle 2s") == [count(0, 10, "a", 1)]
    });
}

#[test]
fn a_filter_is_for_the_input_alone_and_the_bookmarks_move() {
    let broker = broker_with("in out", 1);
    put(&broker, 0, &[("a", 1), ("b", 2), ("a", 16), ("b", 99)]);
    assert_eq!(run(&broker, " --filter key=='a'"), [count(0, 10, "a", 1)]);
    let offsets = broker.json("group describe g")["offsets"].take();
    assert!(offsets.as_array().unwrap().iter().all(|it| it["lag"] == 0), "{offsets}");
}

#[test]
fn other_settings_are_refused_until_the_group_is_reset() {
    let broker = after_one_run();
    put(&broker, 0, &[("a", 50)]);
    let wider = JOB.replace("10ms", "20ms") + " -e";
    broker.fails(
        &wider,
        1,
        "it has `tumbling windows of 10ms`, and this job has `tumbling windows of 20ms`;",
    );
    for other in [JOB.replace("5ms", "6ms"), JOB.replace(" --by key", ""), format!("{JOB} --sum n")]
    {
        broker.fails(&format!("{other} -e"), 1, "`tidelog group reset g`");
    }
    assert_eq!(counts(values(&broker, "out")), [count(0, 10, "a", 1)]);

    broker.ok("topic create g.x.window.stream-state");
    broker.fails("group reset g", 1, "g.window.stream-state");
    assert_eq!(broker.json("group reset g --yes")["topics"], json!(TOPICS));
    assert_eq!(broker.json("topic list").as_array().unwrap().len(), 3);
    broker.ok(&wider);
    assert_eq!(counts(values(&broker, "out")), [count(0, 10, "a", 1), count(0, 20, "a", 2)]);
}

#[tokio::test]
async fn deleting_the_group_from_the_client_deletes_the_jobs_state_too() {
    let broker = after_one_run();
    let client = tidelog_client::Client::connect(broker.address().to_string()).await.unwrap();
    client.admin().delete_group("g", &[]).await.unwrap();
    assert!(client.admin().job_topics("g").await.unwrap().is_empty());
    assert_eq!(run(&broker, ""), [count(0, 10, "a", 1), count(0, 10, "a", 1)]);
}

#[tokio::test]
async fn state_without_its_bookmarks_is_refused_and_can_be_reset() {
    let broker = after_one_run();
    let client = tidelog_client::Client::connect(broker.address().to_string()).await.unwrap();
    client.admin().delete_group("g", &["in", TOPICS[0], TOPICS[1]]).await.unwrap();
    broker.fails(&format!("{JOB} -e"), 1, "bookmarks have been deleted");
    assert_eq!(broker.json("group delete g --yes")[0]["topics"], json!(TOPICS));
    assert_eq!(run(&broker, ""), [count(0, 10, "a", 1), count(0, 10, "a", 1)]);
}

#[test]
fn bookmarks_without_their_state_are_refused() {
    let broker = after_one_run();
    broker.ok("topic delete g.window.stream-state --yes");
    broker.fails(
        &format!("{JOB} -e"),
        1,
        "it has been deleted, but the group's bookmarks have not",
    );
}

#[test]
fn a_running_job_cannot_be_reset() {
    let broker = after_one_run();
    let mut job = broker.sh(JOB).spawn();
    eventually("it has joined", || broker.json("group describe g")["state"] == "stable");
    broker.fails("group reset g --yes", 1, "member");
    put(&broker, 0, &[("a", 25)]);
    eventually("it goes on", || values(&broker, "out").len() == 2);
    job.interrupt().success();
}

#[test]
fn two_copies_with_an_end_leave_nothing_unfinished() {
    let broker = broker_with("in out", 4);
    let keys = Vec::from_iter((0..10).map(|number| number.to_string()));
    let events =
        Vec::from_iter((0..1006).flat_map(|time| keys.iter().map(move |key| (&**key, time))));
    (0..4).for_each(|partition| put(&broker, partition, &events));
    let copies = [0, 1].map(|_| broker.sh(JOB).arg("-e").spawn());
    copies.into_iter().for_each(|mut copy| drop(copy.wait().success()));
    let found = counts(values(&broker, "out"));
    assert!(found.len() == 100 * 10 && found.iter().all(|it| it.3 == 40));
}

#[test]
fn a_run_by_a_clock_reaches_its_end() {
    let broker = broker_with("in out", 2);
    put(&broker, 0, &[("a", 1)]);
    for (runs, clock) in [(1, "append"), (2, "processing")] {
        eventually("a later run closes the window", || {
            broker.ok(&format!("window in --tumbling 10ms --time {clock} -g {clock} --to out -e"));
            values(&broker, "out").len() == runs
        });
    }
}

#[test]
fn a_copy_whose_static_id_is_taken_ends() {
    let broker = after_one_run();
    let mut first = broker.sh(&format!("{JOB} --static-id x --session-timeout 2s")).spawn();
    eventually("it has joined", || broker.json("group describe g")["state"] == "stable");
    let mut second = broker.sh(&format!("{JOB} --static-id x")).spawn();
    first.wait().failure(1);
    put(&broker, 0, &[("a", 25)]);
    eventually("the second goes on", || values(&broker, "out").len() == 2);
    second.interrupt().success();
}

#[test]
fn the_state_of_an_input_that_was_made_again_is_refused() {
    let broker = after_one_run();
    broker.ok("topic delete in --yes");
    broker.ok("topic create in");
    broker.fails(&format!("{JOB} -e"), 1, "topic in with the id");
}
