//! Writes what the engine has produced. In a group that is one transaction, which includes the
//! bookmarks.
//!
//! A transaction is begun only when all of its records are ready. It is thus open for milliseconds,
//! however slow the job is.

use tidelog_proto::v1;

use super::plan::{Plan, now};
use crate::stream::Message;
use crate::{
    Compression, NewRecord, Producer, Result, Timestamp, Transaction, TransactionalProducer,
};
use tidelog_streams::engine::Target;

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
        builder.transactional(&plan.transactional_id).await.map(Writer::Atomic)
    }

    pub async fn write(
        &mut self,
        plan: &Plan,
        messages: &[(Target, Message)],
        bookmarks: Option<v1::CommitRequest>,
    ) -> Result<()> {
        match self {
            Writer::Plain(producer) => {
                Destination::Plain(producer).send(plan, messages).await?;
                producer.flush().await
            }
            Writer::Atomic(producer) => {
                let transaction = producer.begin().await?;
                Destination::Atomic(&transaction).send(plan, messages).await?;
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

enum Destination<'a> {
    Plain(&'a Producer),
    Atomic(&'a Transaction<'a>),
}

impl Destination<'_> {
    async fn send(self, plan: &Plan, messages: &[(Target, Message)]) -> Result<()> {
        let (mut headers, now) = (Vec::new(), now());
        for (target, message) in messages {
            let (topic, partition) = plan.address(*target);
            headers.clear();
            headers.extend(
                message
                    .headers
                    .iter()
                    .map(|(name, value)| (&**name, value.as_ref().map(|it| &it[..]))),
            );
            let (key, value) = (message.key.as_deref(), message.value.as_deref());
            // An open window's result has a time in the future, which its topic may refuse.
            let is_usable = |time: &i64| {
                !message.has_inherited_time || time.saturating_sub(now) <= plan.max_ahead(*target)
            };
            let event_time = Some(Timestamp(message.event_time.filter(is_usable).unwrap_or(now)));
            let record = NewRecord { topic, key, value, headers: &headers, event_time, partition };
            match self {
                Destination::Plain(producer) => producer.send(record).await?,
                Destination::Atomic(transaction) => transaction.send(record).await?,
            };
        }
        Ok(())
    }
}
