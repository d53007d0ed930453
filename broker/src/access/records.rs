//! Appending and fetching, which are counted and charged to quotas here.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use tidelog_protocol::batch::{Batch, Record};
use tidelog_protocol::{ErrorKind, Isolation, Offset, Resource, Result, Right, Timestamp};

use super::{Access, Direction};
use crate::broker::{
    Checked, FetchBudget, Fetched, Located, PendingCommit, Pipeline, Start, Target, Topic, Writer,
};
use tidelog_coordinator::catalog::Rejection;
use tidelog_coordinator::transaction::TransactionRef;
use tidelog_storage::log::{Entry, Found, LogId, ProducerState};
use tidelog_storage::partition::Appended;

/// How one request's batches are written.
#[derive(Default)]
pub struct Writing<'a> {
    pub writer: Option<&'a Writer>,
    /// Further partitions that its transaction is likely to write to.
    pub likely: &'a [u32],
    /// Whether the broker has encoded the batches.
    pub is_plain: bool,
    pub wants_no_promise: bool,
    /// Whether no other request has arrived with it.
    pub is_alone: bool,
    /// That of the stream on which it came.
    pub pipeline: Option<&'a Arc<Pipeline>>,
}

/// A request whose batches have all been written.
pub struct Written(Vec<(Target, PendingCommit<Appended>)>);

impl Written {
    pub async fn durable(self) -> Result<Vec<(Target, Appended)>> {
        let mut all = Vec::with_capacity(self.0.len());
        for (target, held) in self.0 {
            all.push((target, held.durable().await?));
        }
        Ok(all)
    }
}

impl Access {
    pub fn new_producer_id(&self) -> Result<i64> {
        self.screen(self.check_login().and_then(|()| self.broker().new_producer_id()))
    }

    fn require_writing(&self, topic: &Topic, claim: Option<&TransactionRef>) -> Result<()> {
        claim.map_or(Ok(()), |claim| self.require_claim(claim))?;
        self.require_on(Right::Write, topic)
    }

    /// The only way for a listener to come by a batch that it can append.
    pub fn check_from_any_producer(
        &self,
        topic: &Topic,
        partition: u32,
        batch: Batch,
        claim: Option<&TransactionRef>,
    ) -> Result<Checked, Rejection> {
        self.require_writing(topic, claim)?;
        let target = Target { partition, indexes: Vec::new() };
        self.broker().check_from_any_producer(topic, &target, batch, claim).or_else(|rejection| {
            let Rejection { error, records } = rejection;
            self.screen(Err(error)).map_err(|error| Rejection { error, records })
        })
    }

    pub fn append(
        &self,
        topic: &Topic,
        checked: Checked,
        acknowledge: bool,
    ) -> Result<PendingCommit<Appended>> {
        let (header, meters) = (*checked.header(), self.guard().meters());
        let bytes = checked.sent_bytes();
        let held = self.screen(self.broker().append(topic, checked, acknowledge))?;
        for traffic in [&meters.traffic, &topic.traffic] {
            traffic.appended.add(header.count.into(), bytes);
        }
        // Kafka writes -1 for a record that has no time.
        if header.max_event_time.0 >= 0 {
            meters.event_delays.0.observe(held.peek().append_time.since(header.max_event_time));
        }
        self.spend(Direction::Produce, bytes);
        Ok(held)
    }

    /// Writes none of the batches unless all suit the topic.
    pub fn write(
        &self,
        topic: &Topic,
        batches: Vec<(Target, Batch)>,
        how: Writing,
    ) -> Result<Written> {
        let claim = how.writer.map(|it| &it.claim);
        self.require_writing(topic, claim)?;
        let check = |(target, batch): (Target, Batch)| {
            let check = |claim| self.screen(self.broker().check_for(topic, &target, batch, claim));
            match claim {
                Some(claim) if how.is_plain => Ok((check(None)?.in_transaction(claim), target)),
                _ => Ok((check(claim)?, target)),
            }
        };
        let checked = batches.into_iter().map(check).collect::<Result<Vec<_>>>()?;
        if let Some(writer) = how.writer {
            let own = checked.iter().map(|(_, target)| target.partition);
            self.admit(writer, topic.logs_to_admit(own, how.likely))?;
        }
        let mut written = Vec::with_capacity(checked.len());
        let is_alone = how.is_alone && checked.len() == 1;
        for (batch, target) in checked {
            match self.append(
                topic,
                batch.alone(is_alone).in_pipeline(how.pipeline),
                !how.wants_no_promise,
            ) {
                Ok(held) => written.push((target, held)),
                Err(error) if written.is_empty() => return Err(error),
                Err(error) => {
                    return Err(ErrorKind::OutcomeUnknown.because(format!(
                        "only the records for partitions below {} were written: {error}",
                        target.partition
                    )));
                }
            }
        }
        Ok(Written(written))
    }

    pub fn admit(&self, writer: &Writer, logs: impl IntoIterator<Item = LogId>) -> Result<()> {
        let logs: BTreeSet<_> = logs.into_iter().collect();
        self.require_claim(&writer.claim)?;
        self.require_on_logs(Right::Write, &logs)?;
        self.screen(self.broker().admit(writer, logs))
    }

    pub(super) fn require_on_logs<'a>(
        &self,
        right: Right,
        logs: impl IntoIterator<Item = &'a LogId>,
    ) -> Result<()> {
        let ids: BTreeSet<_> = logs.into_iter().map(|log| log.topic).collect();
        let mut topics = ids.into_iter().filter_map(|id| self.broker().topic_by_id(id));
        topics.try_for_each(|topic| self.require_on(right, &topic))
    }

    /// A read takes at most a second of the caller's quota, besides its first batch.
    fn limit<'a>(&self, room: FetchBudget<'a>) -> FetchBudget<'a> {
        FetchBudget {
            max_bytes: room.max_bytes.min(self.quota(Direction::Fetch).unwrap_or(u64::MAX)),
            ..room
        }
    }

    /// Counts and charges what a listener is about to send. That can be less than it has fetched.
    pub fn note_sent(&self, topic: &Topic, records: u64, bytes: u64) {
        if bytes > 0 {
            for traffic in [&self.guard().meters().traffic, &topic.traffic] {
                traffic.fetched.add(records, bytes);
            }
            self.spend(Direction::Fetch, bytes);
        }
    }

    /// A filter's reader pays for what was read, and not only for what it was sent.
    pub fn note_sifted(&self, read_bytes: u64, sent_bytes: u64) {
        self.spend(Direction::Fetch, read_bytes.saturating_sub(sent_bytes));
    }

    pub fn latest(&self, topic: &Topic, key: &[u8]) -> Result<Option<(u32, Found)>> {
        self.require_on(Right::Read, topic)?;
        let found = self.screen(self.broker().latest(topic, key))?;
        found.iter().for_each(|(_, it)| self.note_sent(topic, 1, (key.len() + it.len()) as u64));
        Ok(found)
    }

    pub fn fetch(
        &self,
        topic: &Topic,
        partition: u32,
        from: Start,
        room: FetchBudget,
    ) -> Result<Fetched> {
        self.require_on(Right::Read, topic)?;
        self.screen(self.broker().fetch(topic, partition, from, self.limit(room)))
    }

    /// A refusal is left to the fetch that follows.
    pub fn fetch_from_memory(
        &self,
        topic: &Topic,
        partition: u32,
        from: Start,
        room: FetchBudget,
    ) -> Option<Fetched> {
        let may_read = self.may(Right::Read, Resource::Topic, topic.def.name());
        may_read
            .then(|| self.broker().fetch_from_memory(topic, partition, from, self.limit(room)))?
    }

    pub fn find_record<T>(
        &self,
        entry: &Entry,
        visit: impl FnMut(&Bytes, Record) -> Option<T>,
    ) -> Result<Option<T>> {
        self.screen(self.broker().find_record(entry, visit))
    }

    pub fn locate(&self, topic: &Topic, partitions: &[u32], from: Start) -> Result<Vec<Located>> {
        self.screen(self.broker().locate(topic, partitions, from))
    }

    pub fn find_by_time(
        &self,
        topic: &Topic,
        partition: u32,
        time: Option<Timestamp>,
        isolation: Isolation,
    ) -> Result<Option<(Offset, Timestamp)>> {
        self.screen(self.broker().find_by_time(topic, partition, time, isolation))
    }

    pub fn producers(&self, topic: &Topic, partition: u32) -> Result<Vec<(i64, ProducerState)>> {
        self.require_on(Right::Read, topic)?;
        self.screen(self.broker().producers(topic, partition))
    }
}
