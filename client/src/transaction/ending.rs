//! Committing and aborting, and where each leaves the producer.

use std::sync::Arc;

use tidelog_proto::v1;

use crate::admin::required;
use crate::call::call;
use crate::consumer::HeldInputs;
use crate::{Error, ErrorKind, Producer, Result, Retry, Tally};

#[derive(Clone, Debug)]
pub(super) enum Standing {
    Ready(v1::Transaction),
    /// It has to be aborted before the next can begin.
    Unfinished(v1::Transaction),
    /// There will be no next.
    Broken(Error),
}

pub(super) async fn commit(
    producer: Arc<Producer>,
    name: v1::Transaction,
    inputs: Option<HeldInputs>,
    bookmarks: Option<v1::CommitRequest>,
) -> (Standing, Result<()>) {
    let bookmarks = inputs.as_ref().map_or(Ok(bookmarks), HeldInputs::request);
    let decided = match async { write_all(&producer, &name, bookmarks?).await }.await {
        Ok(true) => end(&producer, &name, true).await,
        Ok(false) => Ok(name.clone()),
        Err(cause) => Err(doomed_by(cause)),
    };
    match decided {
        Ok(next) => {
            inputs.into_iter().for_each(HeldInputs::committed);
            (Standing::Ready(next), Ok(()))
        }
        Err(cause) if cause.retry() == Retry::MayDuplicate => {
            let doubt = ErrorKind::OutcomeUnknown.because(format!(
                "the transaction of {:?} may or may not have committed: {cause}",
                name.id
            ));
            inputs.into_iter().for_each(|inputs| inputs.in_doubt(doubt.clone()));
            (Standing::Broken(doubt.clone()), Err(doubt))
        }
        Err(cause) => {
            drop(inputs);
            match abort(producer, name).await {
                broken @ (Standing::Broken(_), _) => broken,
                (standing, _) => (standing, Err(doomed_by(cause))),
            }
        }
    }
}

/// Makes the records and the bookmarks durable, and tells whether there were any.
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
) -> (Standing, Result<()>) {
    producer.withdraw(ErrorKind::TransactionAborted.because("the transaction was aborted"));
    match end(&producer, &name, false).await {
        Ok(next) => {
            // What is still in flight is refused now.
            let _ = producer.flush().await;
            (Standing::Ready(next), Ok(()))
        }
        Err(why) if why.retry() == Retry::Never => (Standing::Broken(why.clone()), Err(why)),
        Err(why) => (Standing::Unfinished(name), Err(doomed_by(why))),
    }
}

async fn end(producer: &Producer, name: &v1::Transaction, commit: bool) -> Result<v1::Transaction> {
    let request = v1::EndTransactionRequest { transaction: Some(name.clone()), commit };
    let reply = call!(producer.client(), Overwrites, transactions.end_transaction(request)).await?;
    required(reply.next, "transaction")
}

/// What a failure before the commit means. One that may pass costs only this transaction.
pub(super) fn doomed_by(cause: Error) -> Error {
    let may_pass = matches!(cause.kind(), ErrorKind::PartitionLost | ErrorKind::MemberEvicted);
    if may_pass || cause.retry() != Retry::Never {
        return ErrorKind::TransactionAborted.because(format!("the transaction failed: {cause}"));
    }
    cause
}
