//! What the group benchmarks share: numbered records that go to each partition in turn, and
//! throwaway groups that fail unless they read each of them once, in order.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tidelog_client::{Client, Consumer, NewRecord, Position, Producer, Record, Seek};

use super::stamp::{HEADER, Run};

pub const VALUE_BYTES: u64 = 100;
/// How long any one step may take.
const STEP_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn with_timeout<T>(what: &str, step: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(STEP_TIMEOUT, step).await;
    outcome.with_context(|| format!("gave up waiting for {what}"))?
}

#[derive(Clone)]
pub struct GroupBench {
    pub client: Client,
    pub partitions: u32,
    topic: String,
    run: Run,
}

impl GroupBench {
    pub async fn new(client: &Client, topic: &str) -> Result<GroupBench> {
        let partitions = client.admin().topic(topic).await?.partitions;
        let (client, topic) = (client.clone(), topic.to_owned());
        Ok(GroupBench { client, partitions, topic, run: Run::random() })
    }

    pub fn producer(&self) -> Producer {
        self.client.producer_builder().stop_on_failure(true).build()
    }

    pub async fn send(&self, producer: &Producer, index: u64) -> Result<()> {
        let stamp = self.run.stamp(index);
        let headers = [(HEADER, Some(&stamp[..]))];
        let record = NewRecord::new(&self.topic).headers(&headers);
        let partition = (index % u64::from(self.partitions)) as u32;
        producer.send(record.partition(partition).value(&[0; VALUE_BYTES as usize])).await?;
        Ok(())
    }

    /// Makes a group that begins with the next record to be sent.
    pub async fn group(&self, number: u32) -> Result<Arc<Group>> {
        let name = self.run.group_name(number);
        self.client.admin().seek_group(&name, &self.topic, Seek::to(Position::End)).await?;
        let next = (0..self.partitions.into()).map(AtomicU64::new).collect();
        Ok(Arc::new(Group { name, bench: self.clone(), next }))
    }
}

pub struct Group {
    pub name: String,
    bench: GroupBench,
    /// For each partition, the number of the record that comes next.
    next: Vec<AtomicU64>,
}

impl Group {
    pub async fn join(&self) -> Result<Consumer> {
        let GroupBench { client, topic, .. } = &self.bench;
        Ok(client.consumer().subscribe(topic.as_str()).group(&self.name).build().await?)
    }

    /// Handles a member's next record of this run, and returns its partition and number. This is
    /// safe to cancel.
    pub async fn handle_next(&self, member: &mut Consumer) -> Result<(u32, u64)> {
        loop {
            let record = next_record(member).await?;
            let (partition, index) = (record.partition(), self.bench.run.index_of(&record));
            let Some(index) = index else {
                record.done();
                continue;
            };
            let due = self.next[partition as usize].fetch_add(self.bench.partitions.into(), SeqCst);
            ensure!(
                index == due,
                "group {:?} {} in partition {partition}: it got number {index} in place of {due}",
                self.name,
                if index < due { "read a record twice" } else { "missed a record" }
            );
            record.done();
            return Ok((partition, index));
        }
    }

    /// Whether the group has handled the first `records` records.
    pub fn has_read(&self, records: u64) -> bool {
        self.next.iter().all(|next| next.load(SeqCst) >= records)
    }

    pub async fn delete(&self) -> Result<()> {
        self.bench.client.admin().delete_group(&self.name, &[]).await?;
        Ok(())
    }
}

pub async fn next_record(member: &mut Consumer) -> Result<Record> {
    Ok(member.next().await.context("the topic can no longer be read")??)
}
