//! Transactional producers. This file has the public types, and [`ending`] commits and aborts.

mod ending;

use std::sync::Arc;

use tidelog_proto::v1;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::call::{call, required, timeout_ms};
use crate::consumer::ConsumedOffsets;
use crate::{Consumer, Delivery, ErrorKind, NewRecord, Producer, ProducerBuilder, Result, Tally};
use ending::{ProducerState, abort_error};

/// A producer that writes in transactions, one after another. It comes from
/// [`ProducerBuilder::transactional`].
///
/// ```no_run
/// # async fn example(client: tidelog_client::Client) -> tidelog_client::Result<()> {
/// use tidelog_client::NewRecord;
///
/// let mut producer = client.producer_builder().transactional("teller-1").await?;
/// let transaction = producer.begin().await?;
/// transaction.send(NewRecord::new("debits").key("alice").value("5")).await?;
/// transaction.send(NewRecord::new("credits").key("bob").value("5")).await?;
/// transaction.commit().await?;
/// producer.close().await
/// # }
/// ```
///
/// It survives a lost connection or a restart of the broker, even in the middle of a transaction.
///
/// | An error of kind | Means |
/// |---|---|
/// | [`TransactionAborted`](ErrorKind::TransactionAborted) | None of it counts. Begin another, and do the work again |
/// | [`ProducerFenced`](ErrorKind::ProducerFenced), [`UnknownProducer`](ErrorKind::UnknownProducer) | None of it counts, and this producer has lost its id. Stop |
/// | [`OutcomeUnknown`](ErrorKind::OutcomeUnknown), from a commit | All or none of it counts. Start a new producer and consumer |
/// | Any other, from a commit | None of it counts, and doing it again would fail in the same way |
#[derive(Debug)]
pub struct TransactionalProducer {
    producer: Arc<Producer>,
    state: ProducerState,
    /// A commit or an abort runs as a task, so that dropping its future cannot cut it short.
    ending: Option<JoinHandle<(ProducerState, Result<()>)>>,
    runtime: Handle,
}

/// Records and bookmarks that count all together or not at all. Dropping it aborts it.
#[derive(Debug)]
#[must_use = "a transaction that is dropped is aborted"]
pub struct Transaction<'a> {
    owner: &'a mut TransactionalProducer,
    /// The transaction's identity, or `None` once its commit or abort has started.
    name: Option<v1::Transaction>,
    inputs: Option<ConsumedOffsets>,
}

impl ProducerBuilder {
    /// Takes a transactional id, and starts a producer that writes only in transactions. Any
    /// earlier producer with this id is fenced, and its open transaction is aborted. So give each
    /// running copy of an application its own id, and keep the id over restarts.
    ///
    /// [`acks`](Self::acks), [`idempotent`](Self::idempotent) and
    /// [`stop_on_failure`](Self::stop_on_failure) do not apply.
    pub async fn transactional(self, id: impl Into<String>) -> Result<TransactionalProducer> {
        let (producer, timeout) = self.build_for_transactions();
        let timeout_ms = timeout.map_or(0, timeout_ms);
        let request = v1::AcquireIdRequest { id: id.into(), timeout_ms };
        let reply = call!(producer.client(), Overwrites, transactions.acquire_id(request)).await?;
        let state = ProducerState::Ready(required(reply.next, "transaction")?);
        let (producer, runtime) = (Arc::new(producer), Handle::current());
        Ok(TransactionalProducer { producer, state, ending: None, runtime })
    }
}

impl TransactionalProducer {
    /// Begins a transaction. This waits only if the last one is still being ended, and the timeout
    /// counts from its first write.
    pub async fn begin(&mut self) -> Result<Transaction<'_>> {
        self.open(None).await
    }

    /// Begins a transaction that also moves the bookmarks of a consumer with
    /// [`Commits::InTransaction`](crate::Commits::InTransaction), which makes the work exactly once.
    ///
    /// The commit covers every record that the consumer has yielded by then, those from before this
    /// call included. If the transaction does not commit, or this call is cancelled, the consumer
    /// yields them all again, so let go of any that you still hold.
    pub fn begin_with<'a>(
        &'a mut self,
        consumer: &Consumer,
    ) -> impl Future<Output = Result<Transaction<'a>>> + use<'a> {
        // A future that held on to the consumer could not be sent to another thread.
        let inputs = consumer.inputs();
        async { self.open(Some(inputs?)).await }
    }

    async fn open(&mut self, inputs: Option<ConsumedOffsets>) -> Result<Transaction<'_>> {
        let name = self.next().await?;
        self.producer.begin_transaction(name.clone());
        self.state = ProducerState::Unfinished(name.clone());
        Ok(Transaction { owner: self, name: Some(name), inputs })
    }

    /// Waits for the commit or abort that is under way, if any.
    async fn ended(&mut self) -> Result<()> {
        let Some(task) = &mut self.ending else { return Ok(()) };
        let ended = task.await.unwrap_or_else(|_| {
            let why = ErrorKind::OutcomeUnknown.because("the producer's runtime has shut down");
            (ProducerState::Broken(why.clone()), Err(why))
        });
        (self.ending, self.state) = (None, ended.0);
        ended.1
    }

    /// Returns the next transaction's identity, after aborting the last one if it is still open.
    async fn next(&mut self) -> Result<v1::Transaction> {
        // A caller that wanted the outcome has already waited for it. Only the resulting state
        // matters here.
        let _ = self.ended().await;
        loop {
            match self.state.clone() {
                ProducerState::Ready(next) => return Ok(next),
                ProducerState::Broken(why) => return Err(why),
                ProducerState::Unfinished(last) => {
                    self.start(ending::abort(Arc::clone(&self.producer), last));
                    self.ended().await?;
                }
            }
        }
    }

    fn start(
        &mut self,
        ending: impl Future<Output = (ProducerState, Result<()>)> + Send + 'static,
    ) {
        self.ending = Some(self.runtime.spawn(ending));
    }

    /// Waits until a dropped transaction has been aborted, and has the broker forget the id.
    pub async fn close(mut self) -> Result<()> {
        let request = v1::ReleaseIdRequest { next: Some(self.next().await?) };
        call!(self.producer.client(), Overwrites, transactions.release_id(request)).await.map(drop)
    }
}

impl Transaction<'_> {
    /// Like [`Producer::send`]. Once any record is refused or fails, it takes no more, and the
    /// transaction cannot commit.
    pub async fn send(&self, record: NewRecord<'_>) -> Result<Delivery> {
        let producer = &self.owner.producer;
        producer
            .send(record)
            .await
            .inspect_err(|why| producer.withdraw(why.clone()))
            .map_err(abort_error)
    }

    /// Waits until every record sent so far is durable. Committed readers still see none.
    pub async fn flush(&self) -> Result<()> {
        self.owner.producer.flush().await.map_err(abort_error)
    }

    /// What has become of its records so far.
    pub fn tally(&self) -> Tally {
        self.owner.producer.tally()
    }

    /// Commits, and returns once that is durable. If this fails for any reason but
    /// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown), none of the transaction counts. Once its future
    /// has been polled, dropping that does not stop the commit.
    pub async fn commit(self) -> Result<()> {
        self.commit_with(None).await
    }

    /// Commits together with `bookmarks`, which are ignored if the transaction was begun with a
    /// consumer.
    pub(crate) async fn commit_with(mut self, bookmarks: Option<v1::CommitRequest>) -> Result<()> {
        let name = self.name.take().expect("a transaction is ended only once");
        let inputs = self.inputs.take().map(ConsumedOffsets::begin_commit);
        self.owner.start(ending::commit(Arc::clone(&self.owner.producer), name, inputs, bookmarks));
        self.owner.ended().await
    }

    /// Aborts, and returns once committed readers can move past the transaction. Even if this
    /// fails, none of the transaction counts.
    pub async fn abort(mut self) -> Result<()> {
        self.start_abort();
        self.owner.ended().await
    }

    fn start_abort(&mut self) {
        if let Some(name) = self.name.take() {
            self.inputs = None;
            self.owner.start(ending::abort(Arc::clone(&self.owner.producer), name));
        }
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.start_abort();
    }
}
