//! The client library and `tidelog bench`, against the real broker.

mod admin;
mod bench;
mod consumer;
mod faults;
mod filter;
mod flow;
mod group;
mod producer;
pub mod proxy;
mod retries;
mod transactions;

use std::ops::Range;

use tidelog_client::{
    Client, Consumer, NewRecord, NewTopic, Offset, Position, Producer, Record, Result, Source,
};

use crate::harness::{Broker, DEADLINE};

/// The topic that [`start`] makes.
const TOPIC: &str = "orders";

fn topic(partitions: u32) -> NewTopic {
    NewTopic::new(TOPIC).partitions(partitions)
}

async fn start(topic: NewTopic) -> (Broker, Client) {
    let broker = Broker::start();
    let client = Client::connect(broker.address().to_string()).await.unwrap();
    client.admin().create_topic(topic).await.unwrap();
    (broker, client)
}

async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, work).await.expect("it ends before the deadline")
}

/// Drops `work` unless it ends within this many turns of the runtime.
async fn cancel_after<T>(turns: u32, work: impl Future<Output = T>) -> Option<T> {
    let patience = async {
        for _ in 0..turns {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        biased;
        outcome = work => Some(outcome),
        () = patience => None,
    }
}

async fn deliver(producer: &Producer, value: &str) -> Result<Offset> {
    let delivery = producer.send(NewRecord::new(TOPIC).value(value)).await?;
    Ok(in_time(delivery).await?.offset)
}

/// Stores each number, as text, in one partition.
async fn store(client: &Client, partition: u32, numbers: Range<u64>) {
    let producer = client.producer();
    for number in numbers {
        let text = number.to_string();
        let record = NewRecord::new(TOPIC).partition(partition).key(&text).value(&text);
        producer.send(record).await.unwrap();
    }
    in_time(producer.close()).await.unwrap();
}

async fn next(consumer: &mut Consumer) -> Result<Record> {
    in_time(consumer.next()).await.expect("the stream goes on")
}

/// Every record up to the end of the stream.
async fn drain(consumer: &mut Consumer) -> Vec<Record> {
    let mut records = Vec::new();
    while let Some(record) = in_time(consumer.next()).await {
        records.push(record.unwrap());
    }
    records
}

/// The topic as far as it goes now.
fn all() -> Source {
    Source::topic(TOPIC).until(Position::End)
}

async fn read(client: &Client, source: Source) -> Vec<Record> {
    drain(&mut client.consumer().subscribe(source).build().await.unwrap()).await
}

fn number(record: &Record) -> u64 {
    str::from_utf8(record.value().unwrap()).unwrap().trim().parse().unwrap()
}

fn numbers(records: &[Record]) -> Vec<u64> {
    records.iter().map(number).collect()
}
