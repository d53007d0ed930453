//! Writes what the engine has produced. In a group that is one transaction, which includes the
//! bookmarks.
//!
//! A transaction is begun only when all of its records are ready. It is thus open for milliseconds,
//! however slow the job is.

use tidelog_proto::v1;
use tidelog_streams::engine::Target;

use super::plan::{Plan, now};
use crate::stream::Message;
use crate::{Compression, NewRecord, Producer, Result, Timestamp, TransactionalProducer};

pub enum Writer {
    Plain(Producer),
    Atomic(TransactionalProducer),
}

impl Writer {
    pub async fn start(plan: &Plan) -> Result<Writer> {
        let builder = plan.client.producer_builder().compression(Compression::Lz4);
        if plan.options.group.is_none() {
            return Ok(Writer::Plain(builder.stop_on_failure(true).build()));
        }
        // Batches can linger, because no record is visible before the commit, which sends them all.
        let builder = builder.linger(plan.options.transaction_timeout);
        let builder = builder.transaction_timeout(plan.options.transaction_timeout);
        let id = format!("{}.{}", plan.group(), plan.copy_id);
        builder.transactional(id).await.map(Writer::Atomic)
    }

    pub async fn write(
        &mut self,
        plan: &Plan,
        messages: &[(Target, Message)],
        bookmarks: Option<v1::CommitRequest>,
    ) -> Result<()> {
        let (mut headers, now) = (Vec::new(), now());
        match self {
            Writer::Plain(producer) => {
                for message in messages {
                    producer.send(to_record(plan, message, now, &mut headers)).await?;
                }
                producer.flush().await
            }
            Writer::Atomic(producer) => {
                let transaction = producer.begin().await?;
                for message in messages {
                    transaction.send(to_record(plan, message, now, &mut headers)).await?;
                }
                transaction.commit_with(bookmarks).await
            }
        }
    }

    pub async fn close(self) -> Result<()> {
        match self {
            Writer::Plain(producer) => producer.close().await,
            Writer::Atomic(producer) => producer.close().await,
        }
    }
}

/// Addresses a message. The record borrows its headers from `headers`, which is reused for each.
fn to_record<'a: 'b, 'b>(
    plan: &'a Plan,
    (target, message): &'a (Target, Message),
    now: i64,
    headers: &'b mut Vec<(&'a str, Option<&'a [u8]>)>,
) -> NewRecord<'b> {
    let (topic, partition) = plan.address(*target);
    let (key, value) = (message.key.as_deref(), message.value.as_deref());
    headers.clear();
    headers.extend(message.headers());
    // An open window's result has a time in the future, which its topic may refuse.
    let event_time = message.time_up_to(now.saturating_add(plan.max_ahead(*target)));
    let event_time = Some(Timestamp(event_time.unwrap_or(now)));
    NewRecord { topic, key, value, headers, event_time, partition }
}
