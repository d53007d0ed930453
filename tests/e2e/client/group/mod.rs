//! Consumers that are members of a group.

mod commits;
mod faults;
mod sharing;
mod transactions;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidelog_client::{Client, Consumer, ConsumerBuilder, Event, Member, TopicPartition};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::{TOPIC, in_time, number};
use crate::harness::eventually_async;

const GROUP: &str = "g";
/// Far past a test's deadline, so that no test passes by waiting for a timeout.
const AN_HOUR: Duration = Duration::from_secs(3600);
/// For a timeout that is meant to run out. A test must bear with its running out early too.
const BRIEF: Duration = Duration::from_millis(700);

/// A member with no subscription yet, which neither times out nor commits by the clock.
fn joiner(client: &Client) -> ConsumerBuilder {
    client.consumer().group(GROUP).session_timeout(AN_HOUR).commit_interval(AN_HOUR)
}

fn member(client: &Client) -> ConsumerBuilder {
    joiner(client).subscribe(TOPIC)
}

/// An event, with a record's number or the partitions' numbers.
#[derive(Clone, Debug, PartialEq)]
enum Seen {
    Record(u64),
    Assigned(Vec<u32>),
    Revoked(Vec<u32>),
    Lost(Vec<u32>),
}

/// Marks a record done.
fn handle(event: Event) -> Seen {
    let numbers = |all: Vec<TopicPartition>| all.iter().map(|it| it.partition).collect();
    match event {
        Event::Record(record) => {
            record.done();
            Seen::Record(number(&record))
        }
        Event::Assigned(partitions) => Seen::Assigned(numbers(partitions)),
        Event::Revoked(partitions) => Seen::Revoked(numbers(partitions)),
        Event::Lost(partitions) => Seen::Lost(numbers(partitions)),
        other => panic!("unexpected: {other:?}"),
    }
}

async fn see(consumer: &mut Consumer) -> Seen {
    handle(in_time(consumer.next_event()).await.expect("the stream goes on").unwrap())
}

async fn bookmark(client: &Client, partition: u32) -> Option<u64> {
    let all = client.admin().bookmarks(GROUP, &[TOPIC]).await.unwrap();
    all.iter().find(|it| it.partition == partition).map(|it| it.offset.0)
}

async fn members(client: &Client) -> Vec<Member> {
    client.admin().describe_group(GROUP).await.map(|group| group.members).unwrap_or_default()
}

/// A member on a task of its own, which handles all that it gets.
struct Worker {
    seen: Arc<Mutex<Vec<Seen>>>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Worker {
    async fn start(builder: ConsumerBuilder) -> Worker {
        let mut consumer = builder.build().await.unwrap();
        let (seen, (stop, mut stopping)) = (Arc::<Mutex<Vec<_>>>::default(), oneshot::channel());
        let log = Arc::clone(&seen);
        let task = tokio::spawn(async move {
            loop {
                let event = tokio::select! {
                    _ = &mut stopping => break,
                    event = consumer.next_event() => event.unwrap().unwrap(),
                };
                log.lock().unwrap().push(handle(event));
            }
            consumer.close().await.unwrap();
        });
        Worker { seen, stop, task }
    }

    fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    /// All but the records.
    fn changes(&self) -> Vec<Seen> {
        self.seen().into_iter().filter(|seen| !matches!(seen, Seen::Record(_))).collect()
    }

    fn partitions(&self) -> Vec<u32> {
        let mut held = BTreeSet::new();
        for change in self.changes() {
            match change {
                Seen::Assigned(partitions) => held.extend(partitions),
                Seen::Revoked(gone) | Seen::Lost(gone) => held.retain(|it| !gone.contains(it)),
                Seen::Record(_) => {}
            }
        }
        Vec::from_iter(held)
    }

    async fn holds(&self, count: usize) -> Vec<u32> {
        let held = async || Some(self.partitions()).filter(|held| held.len() == count);
        eventually_async("it has its share", held).await
    }

    async fn reads(&self, number: u64) {
        let has_read = async || self.seen().contains(&Seen::Record(number));
        eventually_async(&format!("it reads {number}"), has_read).await;
    }

    /// Closes the consumer, and gives the numbers that it read.
    async fn close(self) -> Vec<u64> {
        drop(self.stop);
        in_time(self.task).await.unwrap();
        let number = |seen: &Seen| if let Seen::Record(n) = seen { Some(*n) } else { None };
        self.seen.lock().unwrap().iter().filter_map(number).collect()
    }
}
