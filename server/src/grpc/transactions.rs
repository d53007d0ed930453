//! The `Transactions` service.

use std::time::Duration;

use tidelog_broker::TxnProducer;
use tidelog_coordinator::transaction::{Phase, TransactionMetadata, TransactionRef, TxnProtocol};
use tidelog_proto::v1::transactions_server::Transactions;
use tidelog_proto::v1::*;
use tidelog_protocol::{ErrorKind, Result};
use tonic::Request;

use super::convert::encode_bookmark;
use super::{Reply, Service};

#[tonic::async_trait]
impl Transactions for Service {
    async fn acquire_id(&self, request: Request<AcquireIdRequest>) -> Reply<AcquireIdResponse> {
        let AcquireIdRequest { id, timeout_ms } = request.into_inner();
        self.call_async(|access| async move {
            let timeout = match timeout_ms {
                0 => access.settings().transactions.timeout,
                given => Duration::from_millis(given.into()),
            };
            let metadata = access.acquire_id(&id, timeout, None).await?;
            Ok(AcquireIdResponse { next: encode_next(metadata, id) })
        })
        .await
    }

    async fn end_transaction(
        &self,
        request: Request<EndTransactionRequest>,
    ) -> Reply<EndTransactionResponse> {
        let EndTransactionRequest { transaction, commit } = request.into_inner();
        self.call_async(|access| async move {
            let txn_ref = required_ref(transaction)?;
            let metadata = access.transaction(&txn_ref)?.end(commit, TxnProtocol::Native).await?;
            Ok(EndTransactionResponse { next: encode_next(metadata, txn_ref.id) })
        })
        .await
    }

    async fn release_id(&self, request: Request<ReleaseIdRequest>) -> Reply<ReleaseIdResponse> {
        self.call_async(|access| async move {
            let txn_ref = required_ref(request.into_inner().next)?;
            access.transaction(&txn_ref)?.release().await.map(|()| ReleaseIdResponse {})
        })
        .await
    }

    async fn list_transactions(
        &self,
        _: Request<ListTransactionsRequest>,
    ) -> Reply<ListTransactionsResponse> {
        self.call_async(|access| async move {
            let all = access.list_transactions().await?.into_iter();
            let transactions = all.map(|(id, it)| encode_metadata(id, it)).collect();
            Ok(ListTransactionsResponse { transactions })
        })
        .await
    }

    async fn describe_transaction(
        &self,
        request: Request<DescribeTransactionRequest>,
    ) -> Reply<DescribeTransactionResponse> {
        let id = request.into_inner().id;
        self.call_async(|access| async move {
            let transaction = Some(encode_status(access.describe_transaction(&id).await?, id));
            Ok(DescribeTransactionResponse { transaction })
        })
        .await
    }

    async fn abort_transaction(
        &self,
        request: Request<AbortTransactionRequest>,
    ) -> Reply<AbortTransactionResponse> {
        let id = request.into_inner().id;
        self.call_async(|access| async move {
            let status = access.abort_open_transaction(&id).await?;
            Ok(AbortTransactionResponse { transaction: Some(encode_status(status, id)) })
        })
        .await
    }
}

/// The producer that a request names, if it is part of a transaction.
pub fn decode_producer(transaction: Option<&Transaction>) -> Result<Option<TxnProducer>> {
    let Some(given) = transaction else { return Ok(None) };
    Ok(Some(TxnProducer { txn_ref: decode_ref(given.clone())?, adds_partition: true }))
}

fn required_ref(transaction: Option<Transaction>) -> Result<TransactionRef> {
    let missing = || ErrorKind::InvalidArgument.because("the request names no transaction");
    decode_ref(transaction.ok_or_else(missing)?)
}

fn decode_ref(transaction: Transaction) -> Result<TransactionRef> {
    let Transaction { id, number, producer_id, producer_epoch } = transaction;
    let epoch = i16::try_from(producer_epoch).map_err(|_| {
        ErrorKind::InvalidArgument.because(format!("no producer has the epoch {producer_epoch}"))
    })?;
    Ok(TransactionRef { id, producer_id, epoch, number: Some(number) })
}

fn encode_next(metadata: TransactionMetadata, id: String) -> Option<Transaction> {
    let TransactionMetadata { number, producer_id, .. } = metadata;
    Some(Transaction { id, number, producer_id, producer_epoch: metadata.epoch().into() })
}

pub fn encode_metadata(id: String, metadata: TransactionMetadata) -> TransactionStatus {
    let state = match metadata.phase() {
        Phase::Idle => TransactionState::Idle,
        Phase::Open => TransactionState::Open,
        Phase::Committing => TransactionState::Committing,
        Phase::Aborting => TransactionState::Aborting,
        Phase::Committed => TransactionState::Committed,
        Phase::Aborted => TransactionState::Aborted,
    };
    TransactionStatus {
        id,
        number: metadata.latest_number(),
        state: state.into(),
        producer_id: metadata.producer_id,
        producer_epoch: metadata.epoch().into(),
        timeout_ms: metadata.timeout_ms,
        start_time: metadata.started_at,
        ..TransactionStatus::default()
    }
}

fn encode_status(status: tidelog_broker::TransactionStatus, id: String) -> TransactionStatus {
    let partitions = status
        .partitions
        .into_iter()
        .map(|(topic, partition)| TopicPartition { topic: topic.def.name().to_owned(), partition });
    let bookmarks = status.bookmarks.into_iter().map(|(group, it)| PendingBookmark {
        group,
        bookmark: Some(encode_bookmark(&it.topic, it.partition, it.bookmark)),
    });
    TransactionStatus {
        partitions: partitions.collect(),
        bookmarks: bookmarks.collect(),
        ..encode_metadata(id, status.metadata)
    }
}
