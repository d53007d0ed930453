//! The workload's clients on gRPC, made of the bundled client. Those in `kafka/` do the same.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidelog_client::{
    Admin, Bookmark, Client, Commits, Delivered, Error, NewRecord, Offset, Result, Retry,
    Transaction,
};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{BOOKMARK_GROUPS, Load, PARTITIONS, Recorder, TOPICS};
use crate::history::{Event, Fact, Outcome, Record, Stamp, Write};

const KEYS: u32 = 200;
const RECORDS_PER_STEP: usize = 2;
const MAX_COPIES: usize = 200;
const ABORT_EVERY: u64 = 4;

#[derive(Clone)]
pub struct Worker {
    pub name: String,
    pub client: Client,
    pub load: Load,
    pub recorder: Arc<Mutex<Recorder>>,
    /// Work that has begun is finished even after this, so that its outcome is known.
    pub stop: CancellationToken,
}

impl Worker {
    pub fn tell(&self, fact: Fact) {
        self.recorder.lock().record(Event { worker: self.name.clone(), fact });
    }

    /// Records the error, if there is one.
    fn note<T>(&self, result: Result<T>) -> Option<T> {
        result.inspect_err(|error| self.tell(Fact::Failed { error: error.to_string() })).ok()
    }

    fn outcome<T>(&self, result: &Result<T>) -> Outcome {
        self.note(result.as_ref().map_err(Error::clone));
        match result {
            Ok(_) => Outcome::Done,
            Err(error) if error.retry() == Retry::MayDuplicate => Outcome::Unknown,
            Err(_) => Outcome::Refused,
        }
    }

    /// Waits for one pause, and tells whether to go on.
    async fn rest(&self) -> bool {
        self.stop.run_until_cancelled(sleep(self.load.pause)).await.is_some()
    }

    /// Sends records without waiting for the earlier ones. A tenth are tombstones.
    pub async fn write(self, topic: &str) {
        let producer = self.client.producer_builder().delivery_timeout(self.load.patience).build();
        let (mut number, mut deliveries) = (0, JoinSet::new());
        while self.rest().await {
            for _ in 0..RECORDS_PER_STEP {
                number += 1;
                let key = fastrand::u32(..KEYS);
                let record = Record {
                    topic: topic.to_owned(),
                    partition: key % PARTITIONS,
                    key: key.to_string(),
                    stamp: Stamp { writer: self.name.clone(), number, source: None },
                };
                let value = vec![0; self.load.max_value_bytes];
                let value =
                    (fastrand::u8(..10) > 0).then(|| &value[fastrand::usize(..value.len())..]);
                let header = header(&record);
                let headers = [("stamp", Some(&header[..]))];
                let sent = producer.send(encode(&record, value).headers(&headers)).await;
                let worker = self.clone();
                deliveries.spawn(async move {
                    let result = async { sent?.await }.await;
                    let outcome = worker.outcome(&result);
                    worker.tell(Fact::Wrote { write: written(record, result), outcome });
                });
            }
            while deliveries.try_join_next().is_some() {}
        }
        deliveries.join_all().await;
    }

    /// Follows every topic with one committed reader, which is never made again.
    pub async fn read(self) {
        let builder = self.client.consumer().refresh_interval(Duration::from_millis(500));
        let builder = TOPICS.iter().fold(builder, |builder, topic| builder.subscribe(*topic));
        let Some(mut consumer) = self.note(builder.build().await) else { return };
        while let Some(read) = consumer.next().await {
            if let Some(read) = self.note(read) {
                self.tell(Fact::Read { record: decode(&read), offset: read.offset().0 });
            }
        }
    }

    /// Copies `plain` exactly once. It starts afresh after any error, as an application that
    /// restarts would.
    pub async fn copy(self) {
        let mut number = 0;
        while self.rest().await {
            self.note(self.copy_until_error(&mut number).await);
        }
    }

    async fn copy_until_error(&self, number: &mut u64) -> Result<()> {
        let mut producer = self.client.producer_builder().transactional(&self.name).await?;
        let member = self.client.consumer().group(&self.name).static_id(&self.name);
        let mut consumer =
            member.subscribe("plain").commits(Commits::InTransaction).build().await?;
        let mut count = 0;
        while self.rest().await {
            let mut inputs = Vec::new();
            while inputs.len() < MAX_COPIES
                && let Ok(Some(input)) = timeout(Duration::from_millis(2), consumer.next()).await
            {
                inputs.push(input?);
            }
            if !inputs.is_empty() {
                count += 1;
                let transaction = producer.begin_with(&consumer).await?;
                self.transact(transaction, &inputs, number, count % ABORT_EVERY != 0).await?;
            }
        }
        Ok(())
    }

    /// Copies `inputs` in a transaction, and ends it once the copies are stored.
    async fn transact(
        &self,
        transaction: Transaction<'_>,
        inputs: &[tidelog_client::Record],
        number: &mut u64,
        commit: bool,
    ) -> Result<()> {
        let mut sent = Vec::new();
        for input in inputs {
            *number += 1;
            let source = Some(input.offset().0);
            let stamp = Stamp { writer: self.name.clone(), number: *number, source };
            let copy = Record { topic: "grpc-copies".to_owned(), stamp, ..decode(input) };
            let header = header(&copy);
            let headers = [("stamp", Some(&header[..]))];
            let delivery = transaction.send(encode(&copy, input.value()).headers(&headers)).await;
            sent.push((copy, delivery));
        }
        let mut writes = Vec::new();
        for (copy, delivery) in sent {
            writes.push(written(copy, async { delivery?.await }.await));
        }

        let commit = commit && writes.iter().all(|write| write.offset.is_some());
        let ended = if commit { transaction.commit().await } else { transaction.abort().await };
        let outcome = if commit { self.outcome(&ended) } else { Outcome::Refused };
        self.tell(Fact::Transacted { writes, outcome });
        ended
    }

    /// Takes groups in turn, and reads each one's bookmark before it commits the next. So a fault
    /// is followed by a look at the last several commits.
    pub async fn bookmark(self) {
        let (admin, mut number) = (self.client.admin(), 0);
        while self.rest().await {
            number += 1;
            let group = format!("{}-{}", self.name, number % BOOKMARK_GROUPS);
            let Some(found) = self.note(find_bookmark(&admin, &group).await) else { continue };
            self.tell(found);
            let next = Bookmark::new("plain", 0, Offset(0)).with_metadata(number.to_string());
            let outcome = self.outcome(&admin.commit(&group, [next]).await);
            self.tell(Fact::Bookmarked { group, number, outcome });
        }
    }

    pub async fn visit(self) {
        let mut number = 0;
        while self.rest().await {
            number += 1;
            if self.note(self.visit_as(&format!("{}-{number}", self.name)).await).is_some() {
                self.tell(Fact::Visited);
            }
        }
    }

    /// Writes in a transaction, reads in a group and commits, under a name never used again.
    async fn visit_as(&self, name: &str) -> Result<()> {
        let client = Client::connect(self.client.address()).await?;
        let mut producer = client.producer_builder().transactional(name).await?;
        let transaction = producer.begin().await?;
        transaction.send(NewRecord::new("visits")).await?;
        transaction.commit().await?;

        let mut consumer = client.consumer().subscribe("visits").group(name).build().await?;
        if let Some(record) = consumer.next().await {
            record?.done();
        }
        consumer.close().await
    }
}

pub async fn find_bookmark(admin: &Admin, group: &str) -> Result<Fact> {
    let bookmarks = admin.bookmarks(group, &[]).await?;
    let number = bookmarks.first().map_or(0, |it| it.metadata.parse().expect("it is a number"));
    Ok(Fact::FoundBookmark { group: group.to_owned(), number })
}

/// A record to send, which lacks only its [`header`].
fn encode<'a>(record: &'a Record, value: Option<&'a [u8]>) -> NewRecord<'a> {
    let mut new = NewRecord::new(&record.topic).partition(record.partition).key(&record.key);
    new.value = value;
    new
}

fn header(record: &Record) -> Vec<u8> {
    serde_json::to_vec(&record.stamp).expect("a stamp is plain data")
}

pub fn decode(read: &tidelog_client::Record) -> Record {
    let stamp = read.headers().find_map(|(_, value)| serde_json::from_slice(value?).ok());
    Record {
        topic: read.topic().to_owned(),
        partition: read.partition(),
        key: String::from_utf8_lossy(read.key().unwrap_or_default()).into_owned(),
        // The checker reports this one as never sent.
        stamp: stamp.unwrap_or(Stamp { writer: "nobody".to_owned(), number: 0, source: None }),
    }
}

fn written(record: Record, result: Result<Delivered>) -> Write {
    Write { record, offset: result.ok().map(|delivered| delivered.offset.0) }
}
