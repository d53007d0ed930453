//! The one way in which records get into a topic, whichever listener they came through.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use tidelog_coordinator::catalog::Rejection;
use tidelog_protocol::batch::Batch;
use tidelog_protocol::{ErrorKind, Result, Retry, Right, Timestamp};
use tidelog_storage::partition::Appended;

use super::{Access, Direction};
use crate::commit::PendingCommit;
use crate::partitions::{Acknowledgement, BatchTarget, Topic};
use crate::transactions::TxnProducer;

/// The right to append to one topic.
pub struct TopicWriter<'a> {
    access: &'a Access,
    topic: &'a Topic,
    transaction: Option<&'a TxnProducer>,
}

/// How one request's batches are written.
#[derive(Default)]
pub struct AppendOptions<'a> {
    pub encoder: Encoder,
    pub acknowledgement: Acknowledgement<'a>,
    /// Further partitions that the transaction is likely to write to. Adding them now saves a commit
    /// for each of them later.
    pub likely_partitions: &'a [u32],
}

/// Who has made a request's batches.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Encoder {
    /// The listener, from plain records.
    #[default]
    Listener,
    NativeClient,
    /// A Kafka client. It may use a producer id that this broker did not give out, because it would
    /// not know to ask for another.
    KafkaClient,
}

/// What the metrics and the quota count of a batch.
#[derive(Clone, Copy)]
struct Sent {
    records: u32,
    /// Its size before any change of codec.
    bytes: u64,
    max_event_time: Timestamp,
}

/// A request whose batches have all been written, but may not be committed yet.
pub struct Written(pub(crate) Vec<(BatchTarget, PendingCommit<Appended>)>);

impl Written {
    /// Waits for the commits, and tells where each batch was stored.
    pub async fn committed(self) -> Result<Vec<(BatchTarget, Appended)>> {
        let mut all = Vec::with_capacity(self.0.len());
        for (target, pending) in self.0 {
            all.push((target, pending.committed().await?));
        }
        Ok(all)
    }
}

impl Access {
    /// Checks the right to append to `topic`, and to use the `transaction` if the records are in one.
    pub fn write<'a>(
        &'a self,
        topic: &'a Topic,
        transaction: Option<&'a TxnProducer>,
    ) -> Result<TopicWriter<'a>> {
        transaction.map(|producer| self.transaction(&producer.txn_ref)).transpose()?;
        self.require_on(Right::Write, topic)?;
        Ok(TopicWriter { access: self, topic, transaction })
    }

    /// An id for an idempotent producer, which anyone who has logged in may ask for.
    pub async fn new_producer_id(&self) -> Result<i64> {
        self.screen(self.check_login())?;
        self.screen(self.broker().topics.producer_ids.next().await)
    }
}

impl TopicWriter<'_> {
    /// Appends each batch to its partition. Nothing is written unless all of them suit the topic.
    pub async fn append(
        &self,
        batches: Vec<(BatchTarget, Batch)>,
        options: AppendOptions<'_>,
    ) -> Result<Written, Rejection> {
        let screen = |it: Rejection| Rejection { error: self.access.screen_error(it.error), ..it };
        self.try_append(batches, options).await.map_err(screen)
    }

    async fn try_append(
        &self,
        batches: Vec<(BatchTarget, Batch)>,
        AppendOptions { encoder, mut acknowledgement, likely_partitions }: AppendOptions<'_>,
    ) -> Result<Written, Rejection> {
        let broker = self.access.broker();
        let mut valid = Vec::with_capacity(batches.len());
        for (target, batch) in batches {
            let (batch, sent) = self.validate(&target, batch, encoder)?;
            valid.push((batch, target, sent));
        }
        if let Some(producer) = self.transaction {
            let own = valid.iter().map(|(_, target, _)| target.partition);
            let logs = BTreeSet::from_iter(self.topic.logs_to_admit(own, likely_partitions));
            broker.transactions.admit(producer, logs).await?;
        }

        acknowledgement.is_alone &= valid.len() == 1;
        if broker.cluster().is_some() && valid.len() > 1 {
            return Ok(Box::pin(self.append_side_by_side(valid, acknowledgement)).await?);
        }
        let mut written = Vec::with_capacity(valid.len());
        for (batch, target, sent) in valid {
            match self.append_batch(target.partition, batch, sent, acknowledgement).await {
                Ok(pending) => written.push((target, pending)),
                Err(error) if written.is_empty() => return Err(error.into()),
                Err(error) => {
                    let why = format!(
                        "only the records for partitions below {} were written: {error}",
                        target.partition
                    );
                    return Err(ErrorKind::OutcomeUnknown.because(why).into());
                }
            }
        }
        Ok(Written(written))
    }

    /// Appends batches to one partition in order, outside any transaction, and returns the outcome of each.
    /// Those after a refused one are refused too. This is only for a node of a cluster, which passes the
    /// batches on to their leader together.
    pub async fn append_in_order(
        &self,
        batches: Vec<(BatchTarget, Batch)>,
        AppendOptions { encoder, acknowledgement, .. }: AppendOptions<'_>,
    ) -> Vec<Result<Written>> {
        let broker = self.access.broker();
        let cluster = broker.cluster().expect("only a node passes batches on");
        let (count, log) = (batches.len(), self.topic.log(batches[0].0.partition));
        let (mut valid, mut sent, mut invalid) = (Vec::new(), Vec::new(), None);
        for (target, batch) in batches {
            assert!(target.partition == log.partition && self.transaction.is_none());
            match self.validate(&target, batch, encoder) {
                Ok((batch, size)) => {
                    valid.push(batch);
                    sent.push((target, size));
                }
                Err(rejection) => {
                    invalid = Some(rejection.error);
                    break;
                }
            }
        }

        let mut outcomes = Vec::with_capacity(count);
        while outcomes.len() < valid.len() && outcomes.last().is_none_or(Result::is_ok) {
            let rest = &valid[outcomes.len()..];
            outcomes
                .extend(broker.forward_appends(cluster, log, rest, None, acknowledgement).await);
        }
        let invalid = invalid.filter(|_| outcomes.last().is_none_or(Result::is_ok));
        let written = outcomes.into_iter().zip(sent).map(|(outcome, (target, sent))| {
            let pending = outcome?;
            self.count(sent, &pending);
            Ok(Written(vec![(target, pending)]))
        });
        let not_tried = std::iter::repeat_with(|| {
            let why =
                "an earlier batch for this partition was refused, and this one may not overtake it";
            Err(ErrorKind::EarlierBatchRefused.because(why))
        });
        let all = written.chain(invalid.map(Err)).chain(not_tried).take(count);
        all.map(|outcome| self.access.screen(outcome)).collect()
    }

    /// Appends batches for different partitions, without waiting for one leader before asking the next.
    async fn append_side_by_side(
        &self,
        batches: Vec<(Batch, BatchTarget, Sent)>,
        acknowledgement: Acknowledgement<'_>,
    ) -> Result<Written> {
        let appends = batches.into_iter().map(|(batch, target, sent)| async move {
            let appended = self.append_batch(target.partition, batch, sent, acknowledgement);
            appended.await.map(|pending| (target, pending))
        });
        let outcomes = join_all(Vec::from_iter(appends)).await;
        let may_be_stored =
            |it: &Result<_>| it.as_ref().err().is_none_or(|it| it.retry() == Retry::MayDuplicate);
        let is_any_stored = outcomes.iter().any(may_be_stored);
        outcomes.into_iter().collect::<Result<_>>().map(Written).map_err(
            |error| match is_any_stored {
                true => ErrorKind::OutcomeUnknown
                    .because(format!("only some partitions may have got their records: {error}")),
                false => error,
            },
        )
    }

    fn validate(
        &self,
        target: &BatchTarget,
        batch: Batch,
        encoder: Encoder,
    ) -> Result<(Batch, Sent), Rejection> {
        let (broker, bytes) = (self.access.broker(), batch.header.batch_len() as u64);
        if encoder == Encoder::NativeClient {
            broker.topics.producer_ids.check(batch.header.producer.id)?;
        }
        let batch = match self.transaction.map(|producer| &producer.txn_ref) {
            Some(transaction) if encoder == Encoder::Listener => {
                let batch = broker.partitions.validate(self.topic, target, batch, None)?;
                batch.in_transaction(transaction.producer_id, transaction.epoch)
            }
            transaction => broker.partitions.validate(self.topic, target, batch, transaction)?,
        };
        let sent = Sent {
            records: batch.header.count,
            bytes,
            max_event_time: batch.header.max_event_time,
        };
        Ok((batch, sent))
    }

    /// Appends and [counts](Self::count) one batch.
    async fn append_batch(
        &self,
        partition: u32,
        batch: Batch,
        sent: Sent,
        acknowledgement: Acknowledgement<'_>,
    ) -> Result<PendingCommit<Appended>> {
        let broker = self.access.broker();
        let pending = match broker.cluster() {
            Some(cluster) => {
                Box::pin(broker.append_on_leader(
                    cluster,
                    self.topic,
                    partition,
                    batch,
                    self.transaction,
                    acknowledgement,
                ))
                .await?
            }
            None => broker.partitions.append(self.topic, partition, batch, acknowledgement).await?,
        };
        self.count(sent, &pending);
        Ok(pending)
    }

    /// Counts a batch that has been appended, and charges it to the caller's quota.
    fn count(&self, sent: Sent, pending: &PendingCommit<Appended>) {
        let broker = self.access.broker();
        for traffic in [&broker.meters.traffic, &self.topic.traffic] {
            traffic.appended.add(sent.records.into(), sent.bytes);
        }
        // Kafka's clients write -1 for a record that has no time.
        if let (Ok(appended), 0..) = (pending.peek(), sent.max_event_time.0) {
            broker.meters.event_delays.0.observe(appended.append_time.since(sent.max_event_time));
        }
        self.access.spend(Direction::Produce, sent.bytes);
    }
}
