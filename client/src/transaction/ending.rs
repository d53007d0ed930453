//! Committing and aborting. Each returns the state that it leaves the producer in, and its outcome.

use std::sync::Arc;

use tidelog_proto::v1;

use crate::call::{call, required};
use crate::consumer::CommittingOffsets;
use crate::{Error, ErrorKind, Producer, Result, Retry, Tally};

#[derive(Clone, Debug)]
pub(super) enum ProducerState {
    Ready(v1::Transaction),
    /// This transaction has to be aborted before the next can begin.
    Unfinished(v1::Transaction),
    /// The producer has failed for good.
    Broken(Error),
}

pub(super) async fn commit(
    producer: Arc<Producer>,
    name: v1::Transaction,
    inputs: Option<CommittingOffsets>,
    bookmarks: Option<v1::CommitRequest>,
) -> (ProducerState, Result<()>) {
    let bookmarks = inputs.as_ref().map_or(Ok(bookmarks), CommittingOffsets::request);
    let decided = match async { write_all(&producer, &name, bookmarks?).await }.await {
        Ok(true) => end(&producer, &name, true).await,
        Ok(false) => Ok(name.clone()),
        Err(cause) => Err(abort_error(cause)),
    };
    match decided {
        Ok(next) => {
            inputs.into_iter().for_each(CommittingOffsets::committed);
            (ProducerState::Ready(next), Ok(()))
        }
        Err(cause) if cause.retry() == Retry::MayDuplicate => {
            let unknown = ErrorKind::OutcomeUnknown.because(format!(
                "the transaction of {:?} may or may not have committed: {cause}",
                name.id
            ));
            inputs.into_iter().for_each(|inputs| inputs.in_doubt(unknown.clone()));
            (ProducerState::Broken(unknown.clone()), Err(unknown))
        }
        Err(cause) => {
            drop(inputs);
            match abort(producer, name).await {
                broken @ (ProducerState::Broken(_), _) => broken,
                (state, _) => (state, Err(abort_error(cause))),
            }
        }
    }
}

/// Makes the records and the bookmarks durable. Returns false if there were none.
async fn write_all(
    producer: &Producer,
    name: &v1::Transaction,
    bookmarks: Option<v1::CommitRequest>,
) -> Result<bool> {
    let has_any = bookmarks.is_some() || producer.tally() != Tally::default();
    let store = async {
        let Some(request) = bookmarks else { return Ok(()) };
        let request = v1::CommitRequest { transaction: Some(name.clone()), ..request };
        call!(producer.client(), Overwrites, groups.commit(request)).await.map(drop)
    };
    tokio::try_join!(producer.flush_last(), store).map(|_| has_any)
}

pub(super) async fn abort(
    producer: Arc<Producer>,
    name: v1::Transaction,
) -> (ProducerState, Result<()>) {
    producer.withdraw(ErrorKind::TransactionAborted.because("the transaction was aborted"));
    match end(&producer, &name, false).await {
        Ok(next) => {
            // The broker refuses the batches that are still in flight. This waits for those
            // answers.
            let _ = producer.flush().await;
            (ProducerState::Ready(next), Ok(()))
        }
        Err(why) if why.retry() == Retry::Never => (ProducerState::Broken(why.clone()), Err(why)),
        Err(why) => (ProducerState::Unfinished(name), Err(abort_error(why))),
    }
}

async fn end(producer: &Producer, name: &v1::Transaction, commit: bool) -> Result<v1::Transaction> {
    let request = v1::EndTransactionRequest { transaction: Some(name.clone()), commit };
    let reply = call!(producer.client(), Overwrites, transactions.end_transaction(request)).await?;
    required(reply.next, "transaction")
}

/// Converts a failure before the commit. A transient one becomes `TransactionAborted`, since
/// another transaction may succeed.
pub(super) fn abort_error(cause: Error) -> Error {
    let may_pass = matches!(cause.kind(), ErrorKind::PartitionLost | ErrorKind::MemberEvicted);
    if may_pass || cause.retry() != Retry::Never {
        return ErrorKind::TransactionAborted.because(format!("the transaction failed: {cause}"));
    }
    cause
}
