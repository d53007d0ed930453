//! What each simulated client remembers between its steps, and the requests that the network holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidelog_protocol::batch::Producer;
use tidelog_storage::log::LogId;
use tidelog_storage::partition::TransactionRequest;

use super::model::{SentBatch, TxnId};
use crate::ReadFrom;
use crate::access::MemberRef;
use crate::transactions::participant::WriteMarker;

/// A producer that numbers its batches, and sends them again until they are acknowledged.
pub struct IdempotentProducer {
    /// The id, epoch and sequence of its first batch in any partition. `next` has those of its next
    /// batch in each.
    pub first: Producer,
    pub next: BTreeMap<LogId, Producer>,
    /// The oldest unacknowledged batch, and all later ones.
    pub in_flight: Vec<Arc<SentBatch>>,
}

/// A producer that holds, or believes that it holds, a transactional id.
pub struct TransactionalClient {
    pub txn: TxnId,
    pub producer: IdempotentProducer,
    /// The serials of the transaction's bookmarks.
    pub bookmarks: Vec<u64>,
    pub is_open: bool,
    /// `Some(true)` once the client has asked to commit, and `Some(false)` once it has asked to
    /// abort.
    pub ending: Option<bool>,
    /// Whether the running broker has received all of the transaction's requests, and has lost
    /// none.
    pub is_connected: bool,
}

#[derive(Clone)]
pub enum Request {
    Write(Arc<SentBatch>),
    End(TxnId, bool),
}

pub struct Member {
    pub identity: MemberRef,
    pub timeout: Duration,
    /// When the member sent the last heartbeat that was answered.
    pub heard: Duration,
    pub leases: BTreeMap<LogId, u64>,
    /// Every lease that the member has had. It sometimes tries to commit under an old one.
    pub old_leases: Vec<(LogId, u64)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Reader {
    pub log: LogId,
    pub next: ReadFrom,
}

/// A request that the coordinator has sent, and of which the network has kept a copy.
#[derive(Clone, Copy, Debug)]
pub struct CoordinatorRequest {
    pub log: LogId,
    pub sent_at: Duration,
    pub request: TransactionRequest,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Admit { producer_epoch: i16 },
    Fence,
    WriteMarker(WriteMarker),
}
