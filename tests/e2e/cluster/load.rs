//! The Rust client at work on a cluster: a producer, a member of a group that reads what it writes, and a
//! producer of transactions. Each fails at its first error, and at a record that is lost, repeated or out
//! of order.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use tidelog_client::{Client, Commits, Delivery, NewRecord, Offset};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::*;
use crate::harness::DEADLINE;

pub const TOPIC: &str = "numbers";
pub const ATOMIC_TOPIC: &str = "atomic";
const GROUP: &str = "readers";
/// As many as there are nodes, so that each node leads one at first.
const PARTITIONS: u32 = 3;
const PAUSE: Duration = Duration::from_millis(40);

/// A round writes its number to every partition, so a record's value equals its offset.
#[derive(Default)]
struct Progress {
    rounds_sent: AtomicU64,
    rounds_acknowledged: AtomicU64,
    /// How many rounds the group has read whole, and has committed its bookmarks for.
    rounds_read: AtomicU64,
    transactions: AtomicU64,
    stops_writing: AtomicBool,
    stops_reading: AtomicBool,
}

pub struct Load {
    runtime: Runtime,
    progress: Arc<Progress>,
    writers: [JoinHandle<()>; 2],
    reader: JoinHandle<()>,
}

impl Load {
    pub fn start(cluster: &Cluster) -> Load {
        for topic in [TOPIC, ATOMIC_TOPIC] {
            cluster.ok(&format!("topic create {topic} -p {PARTITIONS}"));
        }
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let client = runtime.block_on(Client::connect(cluster.addresses())).unwrap();
        let progress = Arc::<Progress>::default();
        let writers = [
            runtime.spawn(produce(client.clone(), progress.clone())),
            runtime.spawn(transact(client.clone(), progress.clone())),
        ];
        let reader = runtime.spawn(read(client, progress.clone()));
        let load = Load { runtime, progress, writers, reader };
        load.assert_flows();
        load
    }

    /// Waits until work that begins after this call has been done, by each of the three.
    #[track_caller]
    pub fn assert_flows(&self) {
        let Progress { rounds_sent, rounds_acknowledged, rounds_read, transactions, .. } =
            &*self.progress;
        let (sent, committed) = (rounds_sent.load(SeqCst), transactions.load(SeqCst));
        for (what, count, old) in [
            ("a new record is acknowledged", rounds_acknowledged, sent),
            ("the group has committed a new record", rounds_read, sent),
            ("a new transaction is committed", transactions, committed + 1),
        ] {
            eventually(what, || {
                let mut tasks = self.writers.iter().chain([&self.reader]);
                assert!(!tasks.any(JoinHandle::is_finished), "a client has failed");
                count.load(SeqCst) > old
            });
        }
    }

    /// Stops the clients, and checks that the cluster holds just what they were told it does.
    pub fn finish(self, cluster: &Cluster) {
        let Load { runtime, progress, writers, reader } = self;
        let join = |task| runtime.block_on(async { timeout(DEADLINE, task).await });
        progress.stops_writing.store(true, SeqCst);
        writers.into_iter().for_each(|task| join(task).unwrap().unwrap());
        let rounds = progress.rounds_sent.load(SeqCst);
        eventually("the group has read it all", || {
            reader.is_finished() || progress.rounds_read.load(SeqCst) == rounds
        });
        progress.stops_reading.store(true, SeqCst);
        join(reader).unwrap().unwrap();

        assert_eq!(cluster.committed(GROUP), [rounds; PARTITIONS as usize]);
        for (topic, count) in [(TOPIC, rounds), (ATOMIC_TOPIC, progress.transactions.load(SeqCst))]
        {
            for partition in 0..PARTITIONS {
                let stored = cluster.ok(&format!("consume {topic} -p {partition} -e"));
                assert_eq!(stored, lines(0..count), "{topic}/{partition}");
            }
        }
    }
}

/// Sends without waiting for acknowledgements, so that a failure finds batches on their way.
async fn produce(client: Client, progress: Arc<Progress>) {
    let (producer, (sent, mut unacknowledged)) = (client.producer(), mpsc::channel(10_000));
    let send = async {
        let sent: mpsc::Sender<(u64, Delivery)> = sent;
        while !progress.stops_writing.load(SeqCst) {
            let round = progress.rounds_sent.fetch_add(1, SeqCst);
            let value = round.to_string();
            for partition in 0..PARTITIONS {
                let record = NewRecord::new(TOPIC).partition(partition).value(&value);
                let delivery = producer.send(record).await.unwrap();
                assert!(sent.send((round, delivery)).await.is_ok());
            }
            sleep(PAUSE).await;
        }
    };
    let check = async {
        while let Some((round, delivery)) = unacknowledged.recv().await {
            let delivered = delivery.await.unwrap();
            assert_eq!(delivered.offset, Offset(round), "in partition {}", delivered.partition);
            if delivered.partition == PARTITIONS - 1 {
                progress.rounds_acknowledged.store(round + 1, SeqCst);
            }
        }
    };
    tokio::join!(send, check);
    producer.close().await.unwrap();
}

async fn transact(client: Client, progress: Arc<Progress>) {
    let mut producer = client.producer_builder().transactional("writer").await.unwrap();
    while !progress.stops_writing.load(SeqCst) {
        let value = progress.transactions.load(SeqCst).to_string();
        let transaction = producer.begin().await.unwrap();
        for partition in 0..PARTITIONS {
            let record = NewRecord::new(ATOMIC_TOPIC).partition(partition).value(&value);
            transaction.send(record).await.unwrap();
        }
        transaction.commit().await.unwrap();
        progress.transactions.fetch_add(1, SeqCst);
        sleep(PAUSE).await;
    }
    producer.close().await.unwrap();
}

async fn read(client: Client, progress: Arc<Progress>) {
    let member = client.consumer().subscribe(TOPIC).group(GROUP).commits(Commits::Manual);
    let (mut consumer, mut next) = (member.build().await.unwrap(), [0; PARTITIONS as usize]);
    while !progress.stops_reading.load(SeqCst) {
        // It commits whenever it has caught up.
        while let Ok(record) = timeout(PAUSE / 8, consumer.next()).await {
            let record = record.expect("the topic has no end").unwrap();
            let next = &mut next[record.partition() as usize];
            assert_eq!(record.value(), Some(next.to_string().as_bytes()), "{record:?}");
            *next += 1;
        }
        let rounds = next.into_iter().min().unwrap();
        if rounds > progress.rounds_read.load(SeqCst) {
            consumer.commit().await.unwrap();
            progress.rounds_read.store(rounds, SeqCst);
        }
    }
    consumer.close().await.unwrap();
}
