//! The data folder in `tests/fixtures/jobs-1`, in which jobs were stopped halfway. Every later version has to take
//! them up: their settings, bookmarks' notes, changelogs and unread shuffle batches.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tidelog_client::stream::aggregate::{count, distinct, max, mean, min, percentiles, sum, top};
use tidelog_client::stream::{Input, Job, Time, Window, Within};
use tidelog_client::{Position, Source};
use tokio::sync::Notify;

use super::jobs::connect;
use super::lines;
use crate::cli::Shell;
use crate::fixture::{broker_on, save};
use crate::harness::Broker;

/// The first half has the times before this.
const HALF: i64 = 200;
const FLAGS: &str = "--lateness 5ms --by key --idle 1d -e";
const FIGURES: &str = "--sum n --min n --max n --mean n --p50 n --p99 n --distinct n --top n";

/// A key, and a number.
type Event = (String, f64);

fn feed(broker: &Broker, times: impl IntoIterator<Item = i64>) {
    let record = |time: i64| {
        let (key, value) = (if time % 10 == 0 { "rare" } else { "busy" }, json!({"n": time % 37}));
        json!({"partition": time % 2, "key": key, "event_time": time, "value": value.to_string()})
    };
    broker.put("in", times.into_iter().map(record));
}

/// Has every kind of step and aggregate, and writes to the topic that is named after its group.
fn job(group: &str) -> Job {
    let ms = Duration::from_millis;
    let job = Job::new().group(group).idle_after(ms(86_400_000));
    let input = Input::with(Source::topic("in").until(Position::End), |record| {
        let value: serde_json::Value = serde_json::from_slice(record.value().unwrap())?;
        Ok((String::from_utf8(record.key().unwrap().into())?, value["n"].as_f64().unwrap()))
    });
    let mut rest = Some(job.read::<Event>(input.time(Time::event(ms(5)))));
    let mut events = || {
        let (one, other) = rest.take().unwrap().fork();
        rest = Some(other);
        one.group_by_key()
    };
    for (step, window) in [
        ("tumbling", Window::tumbling(ms(400))),
        ("sessions", Window::session(ms(20))),
        ("counts", Window::count(250)),
    ] {
        let (number, text) = (|it: &f64| *it, |it: &f64| Some(*it));
        let exact = (count(), sum(number), min(number), max(number), mean(number));
        let sketches = (percentiles([50.0], number), distinct(text), top(2, text));
        let windows = events().window(step, window, (exact, sketches));
        windows.closed.map(move |it| (step, it.start, it.end, it.key, it.value)).to_json(group);
        windows.late.map(move |it| (step, "late", it)).to_json(group);
    }
    let pairs = events().outer_join("join", events(), Within::of(ms(10))).rows;
    pairs.filter(|row| row.0 == "rare").to_json(group);
    events().aggregate("running", count()).to_table(format!("{group}-totals"));
    job
}

async fn run(broker: &Broker, group: &str) {
    job(group).run(&connect(broker).await).await.unwrap();
    for (name, windows) in [
        ("plain", "--tumbling 400ms"),
        ("sliding", &format!("--sliding 400ms --every 200ms {FIGURES}")),
        ("count", &format!("--count 250 {FIGURES}")),
    ] {
        broker.ok(&format!("window in {windows} {FLAGS} -g {group}-{name} --to {group}"));
    }
}

#[tokio::test]
async fn jobs_in_format_1_go_on_where_they_stopped() {
    let broker = broker_on("jobs-1");
    let before = lines(&broker, "old").len();
    // The first is late only to a job that remembers its watermark.
    feed(&broker, [-1000].into_iter().chain(HALF..2 * HALF).chain([1000, 1001]));
    broker.ok("topic create new");
    for group in ["old", "new"] {
        run(&broker, group).await;
    }
    let found = lines(&broker, "old");
    assert_eq!(found, lines(&broker, "new"));
    for kind in ["tumbling", "sessions", "counts", "late", "distinct_n"] {
        assert!(found.iter().any(|line| line.contains(kind)), "no {kind} among {found:?}");
    }
    assert!(0 < before && before < found.len());
    assert_eq!(broker.ok("get old-totals busy"), "361\n");
}

#[tokio::test]
#[ignore = "writes the fixture, which is done once for each format"]
async fn write_the_fixture() {
    let mut broker = Broker::start_with(&["data.reserve=0"]);
    broker.ok("topic create in -p 2 --ttl none");
    broker.ok("topic create old -p 1 --ttl none");
    feed(&broker, 0..HALF - 20);
    run(&broker, "old").await;

    // A job that stops at the commit which takes in these records leaves their shuffle batches unread.
    feed(&broker, HALF - 20..HALF);
    let has_read = Arc::new(Notify::new());
    let job = job("old").on_commit({
        let has_read = Arc::clone(&has_read);
        move |summary| {
            if summary.records > 0 {
                has_read.notify_one();
            }
        }
    });
    job.run_until(&connect(&broker).await, has_read.notified()).await.unwrap();
    assert!(!broker.sh("consume -e old.join.stream-shuffle").run().stdout.is_empty());
    broker.terminate();
    std::fs::remove_file(broker.data_dir().join("audit.jsonl")).unwrap();
    save(&broker, "jobs-1");
}
