//! `tidelog queue`, and what a queue promises on one broker.

use std::time::Duration;

use tidelog_client::{Client, ErrorKind, Job, NewRecord};

use super::*;
use crate::harness::{assert_has, tidelog};

fn broker_with_queue(topic_flags: &str, queue_flags: &str) -> Broker {
    let broker = Broker::start();
    broker.ok(format!("topic create t {topic_flags}").trim());
    broker.ok(format!("queue create q t {queue_flags}").trim());
    broker
}

fn produce(broker: &Broker, flags: &str, lines: &str) {
    broker.sh(format!("produce t {flags}").trim()).stdin(lines).run().success();
}

/// Waiting, delayed, in flight, dead and expired.
fn counts(broker: &Broker) -> [u64; 5] {
    let queue = broker.json("queue describe q");
    ["waiting", "delayed", "in_flight", "dead", "expired"].map(|it| queue[it].as_u64().unwrap())
}

fn values(jobs: &[Job]) -> Vec<&str> {
    jobs.iter().map(|job| str::from_utf8(job.record().value().unwrap()).unwrap()).collect()
}

async fn connect(broker: &Broker) -> Client {
    Client::connect(broker.address().to_string()).await.unwrap()
}

#[test]
fn new_queue_starts_at_the_start_and_what_is_accepted_stays_so_after_a_kill() {
    let mut broker = Broker::start();
    broker.ok("topic create t");
    produce(&broker, "", "a\nb\nc\nd\n");
    broker.ok("queue create q t");
    broker.ok("queue create late t -o end");
    assert_eq!(counts(&broker), [4, 0, 0, 0, 0]);
    assert_eq!(broker.ok("queue work q -n 3"), "a\nb\nc\n");
    broker.kill();
    broker.restart();
    assert_eq!(broker.sh("queue work q -e --json").run().json_lines()[0]["value"], "d");
    assert_eq!((broker.ok("queue work q -e"), broker.ok("queue work late -e")), Default::default());
}

#[test]
fn failing_record_holds_up_no_other_and_comes_back_from_the_dead_letters_to_its_queue_alone() {
    let broker = broker_with_queue("", "--attempts 3 --backoff 10ms");
    broker.ok("queue create other t");
    produce(&broker, "-k k -H trace=7", "good\n$(poison)\nfine\n");
    let work = |script| broker.sh("queue work q -e -j 2 -- sh -c").arg(script).run().success();
    let handled = work(r#"read -r it; echo "$it $TIDELOG_JOB_ATTEMPT"; test "$it" != '$(poison)'"#);
    let mut handled = Vec::from_iter(handled.lines());
    handled.sort();
    assert_eq!(handled, ["$(poison) 1", "$(poison) 2", "$(poison) 3", "fine 1", "good 1"]);

    let letter = "k $(poison) trace=7,tidelog-origin-topic=t,tidelog-origin-partition=0,tidelog-origin-offset=1,\
                  tidelog-attempts=3,tidelog-error=the command failed with exit status: 1\n";
    let letters = |count: usize| {
        broker.sh(&format!("consume dlq.q -n {count} -f")).arg(r"%k %v %h\n").run().success()
    };
    assert_eq!((letters(1), counts(&broker)), (letter.to_owned(), [0, 0, 0, 1, 0]));

    assert_eq!(broker.json("queue redrive q")["records"], 1);
    assert_eq!(
        (broker.json("queue redrive q")["records"].clone(), counts(&broker)),
        (json!(0), [1, 0, 0, 0, 0])
    );
    work("false");
    assert_eq!(letters(2), letter.repeat(2));
    broker.ok("queue redrive q");
    assert_eq!((broker.ok("queue work q -e"), counts(&broker)), ("$(poison)\n".to_owned(), [0; 5]));
    assert_eq!(broker.ok("queue work other -e").lines().count(), 3);
}

#[test]
fn delayed_record_waits_and_one_past_its_ttl_or_with_a_bad_header_is_accounted_for() {
    let broker = broker_with_queue("", "");
    produce(&broker, "--delay 1h", "later\n");
    produce(&broker, "--deliver-at 2200-01-01", "much later\n");
    produce(&broker, "--ttl 0s", "stale\n");
    produce(&broker, "-H tidelog-delay=30", "unclear\n");
    produce(&broker, "--ttl 1h", "now\n");
    assert_eq!(counts(&broker), [2, 2, 0, 0, 1]);
    assert_eq!(broker.ok("queue work q -n 1"), "now\n");
    assert_has(
        broker.ok("consume dlq.q -n 1 -f %h"),
        "tidelog-delay is not a duration with its unit",
    );
    eventually("the letter is counted once", || counts(&broker) == [0, 2, 0, 1, 1]);

    produce(&broker, "--delay 700ms", "soon\n");
    let record = broker.sh("queue work q -n 1 --json").run().json_lines().remove(0);
    let now = tidelog_client::Timestamp::from(std::time::SystemTime::now());
    assert!(record["value"] == "soon" && now.0 >= record["append_time"].as_i64().unwrap() + 700);
}

#[test]
fn records_that_leave_the_topic_unhandled_are_counted() {
    let broker = broker_with_queue("", "--backoff 0s");
    produce(&broker, "", "a\nb\nc\nd\n");
    broker.ok("queue work q -n 1 -- false");
    broker.ok("topic trim t --before 3 --yes");
    assert_eq!(
        (broker.ok("queue work q -e"), counts(&broker)),
        ("d\n".to_owned(), [0, 0, 0, 0, 3])
    );
}

#[test]
fn record_that_always_fails_at_once_does_not_starve_those_behind_it() {
    let broker = broker_with_queue("", "--backoff 0s --attempts 1000");
    produce(&broker, "", "bad\ngood\n");
    assert_eq!(broker.ok("queue work q -n 4 -- grep good"), "good\n");
}

#[tokio::test]
async fn letter_of_a_record_that_is_gone_says_so_and_is_no_job_when_it_is_handed_back() {
    let broker = broker_with_queue("", "");
    produce(&broker, "", "a\n");
    let job = connect(&broker).await.queue("q").next().await.unwrap();
    broker.ok("topic trim t --before end --yes");
    job.reject("no").await.unwrap();
    assert_has(broker.ok("consume dlq.q -n 1 -f %h"), "tidelog-record-gone=true");
    broker.ok("queue redrive q");
    assert_eq!((broker.ok("queue work q -e"), counts(&broker)[4]), (String::new(), 1));
}

#[test]
fn compacted_topic_of_dead_letters_is_refused_or_shown_and_loses_none() {
    let broker = broker_with_queue("", "--attempts 1");
    broker.ok("topic create dlq.other --compact");
    broker.fails("queue create other t", 1, "is compacted");
    broker.ok("topic alter dlq.q --config cleanup.policy=compact --yes");
    produce(&broker, "", "keyless\n");
    broker.ok("queue work q -n 1 -- false");
    eventually("the cause is shown", || broker.json("queue describe q")["error"].is_string());
    broker.ok("topic alter dlq.q --config cleanup.policy=delete --yes");
    assert_eq!(broker.ok("consume dlq.q -n 1"), "keyless\n");
}

#[test]
fn filter_picks_the_records_and_can_be_changed() {
    let broker = broker_with_queue("-p 3", "--filter value.n>1");
    produce(&broker, "", "{\"n\":1}\n{\"n\":2}\n");
    assert_eq!((counts(&broker)[0], broker.ok("queue work q -e")), (1, "{\"n\":2}\n".to_owned()));
    assert_eq!(broker.json("queue alter q --filter value.n<2 --lease 2m")["lease_ms"], 120_000);
    produce(&broker, "", "{\"n\":1}\n{\"n\":2}\n");
    assert_eq!(broker.ok("queue work q -e"), "{\"n\":1}\n");
}

#[test]
fn mistakes_are_named_and_change_nothing() {
    let broker = broker_with_queue("", "");
    broker.fails("queue create q t", 1, "exists already");
    broker.fails("queue create a/b t", 1, "cannot be a queue's name");
    broker.fails("queue create r tt", 1, "did you mean \"t\"");
    broker.fails("queue create r t --lease 1ms", 1, "lease is from 1s to 12h");
    broker.fails("queue create r t --attempts 0", 1, "attempts");
    broker.fails("queue create r t --filter value.n>", 1, "the filter is wrong");
    broker.fails("queue create r t -o 5", 1, "past the end");
    broker.fails("queue alter q", 2, "--lease");
    broker.fails("queue work qq", 1, "did you mean \"q\"");
    broker.fails("produce t --delay 30", 2, "unit");
    assert_eq!(broker.json("topic list").as_array().unwrap().len(), 2);

    produce(&broker, "", "a\n");
    broker.fails("queue work q -- /no/such/program", 1, "cannot run");
    broker.fails("queue delete q", 1, "1 record still to be handled");
    broker.ok("topic delete t --yes");
    broker.fails("queue work q", 1, "which has been deleted");
    broker.ok("queue delete q --yes");
    assert_eq!(broker.json("queue list"), json!([]));
}

#[tokio::test]
async fn lease_that_is_not_renewed_runs_out_and_one_that_is_survives_a_restart() {
    let mut broker = broker_with_queue("", "--lease 3s --backoff 0s");
    produce(&broker, "", "renewed\ndropped\n");
    let queue = connect(&broker).await.queue("q");
    let jobs = queue.receive(2, Duration::ZERO).await.unwrap();
    broker.kill();
    broker.restart();
    let again = jobs[0].renewing(queue.next()).await.unwrap().unwrap();
    assert_eq!((again.attempt(), again.record().value()), (2, Some(&b"dropped"[..])));
    assert_eq!(jobs[1].accept().await.unwrap_err().kind(), ErrorKind::LeaseLost);
    jobs[0].accept().await.unwrap();
}

#[tokio::test]
async fn one_record_of_a_key_is_in_flight_while_other_keys_go_on() {
    let broker = broker_with_queue("", "--order key --backoff 0s");
    produce(&broker, "-K :", "a:a1\na:a2\nb:b1\n");
    produce(&broker, "", "keyless\nkeyless\n");
    let queue = connect(&broker).await.queue("q");
    let receive = async || queue.receive(9, Duration::ZERO).await.unwrap();
    let first = receive().await;
    assert_eq!(values(&first), ["a1", "b1", "keyless", "keyless"]);
    assert_eq!(counts(&broker), [1, 0, 4, 0, 0]);
    first[0].release("not yet").await.unwrap();
    let second = receive().await;
    assert_eq!(values(&second), ["a1"]);
    let (third, ()) =
        tokio::join!(queue.next(), async { second[0].reject("never").await.unwrap() });
    assert_eq!(values(&[third.unwrap()]), ["a2"]);
}

#[tokio::test]
async fn only_committed_records_are_delivered() {
    let broker = broker_with_queue("", "");
    let client = connect(&broker).await;
    let (queue, mut producer) =
        (client.queue("q"), client.producer_builder().transactional("x").await.unwrap());
    for value in ["aborted", "committed"] {
        let transaction = producer.begin().await.unwrap();
        transaction.send(NewRecord::new("t").value(value)).await.unwrap().await.unwrap();
        assert!(queue.receive(9, Duration::ZERO).await.unwrap().is_empty());
        if value == "aborted" { transaction.abort().await } else { transaction.commit().await }
            .unwrap();
    }
    assert_eq!(values(&queue.receive(9, Duration::from_secs(30)).await.unwrap()), ["committed"]);
}

#[tokio::test]
async fn slow_worker_gets_to_every_partition() {
    let broker = broker_with_queue("-p 2", "");
    (0..2).for_each(|partition| produce(&broker, &format!("-p {partition}"), &"x\n".repeat(100)));
    let (queue, mut partitions) = (connect(&broker).await.queue("q"), Vec::new());
    for _ in 0..2 {
        partitions.push(queue.next().await.unwrap().record().partition());
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    assert_eq!(partitions, [0, 1]);
}

#[test]
fn backup_has_what_a_queue_has_accepted_and_what_it_still_owes() {
    let mut broker = broker_with_queue("", "--backoff 0s");
    produce(&broker, "", "a\nb\nc\n");
    broker.ok("queue work q -n 1");
    broker.ok("queue work q -n 1 -- false");
    let backup = broker.folder().join("backup");
    broker.sh("backup --to").arg(&backup).run().success();
    broker.kill();
    std::fs::remove_dir_all(broker.data_dir()).unwrap();
    tidelog(&["restore", "--from"])
        .arg(backup)
        .arg("--data-dir")
        .arg(broker.data_dir())
        .run()
        .success();
    broker.restart();
    assert_eq!(broker.ok("queue work q -e"), "b\nc\n");
}
