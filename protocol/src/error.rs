//! The one error type that crosses every wire. Its kind tells a program what to do, and its
//! message tells a person.

use std::fmt;
use std::sync::Arc;

use crate::{Offset, Resource};

/// The result of anything that Tidelog can refuse.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. Cloning is cheap, since one failure can apply to many records.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{}", .0.message, .0.advice)]
pub struct Error(Arc<Inner>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Inner {
    kind: ErrorKind,
    message: String,
    advice: Advice,
    limit: Option<&'static str>,
    position: Option<usize>,
    missing: Option<Missing>,
}

/// What a node of a cluster lacks when it refuses a request as [`ErrorKind::Unavailable`].
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Missing {
    /// Another node leads the log, or none does.
    Leadership,
    /// Too few replicas are in sync.
    Replicas,
}

impl Missing {
    /// An error of the kind [`ErrorKind::Unavailable`] that remembers this cause.
    pub fn because(self, message: impl Into<String>) -> Error {
        ErrorKind::Unavailable.because(message).edit(|it| it.missing = Some(self))
    }
}

/// Text that follows the message. The broker removes it for a user who may not see what it names.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Advice {
    None,
    Text(&'static str),
    DidYouMean(String),
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Advice::None => Ok(()),
            Advice::Text(text) => write!(f, "; {text}"),
            Advice::DidYouMean(name) => write!(f, "; did you mean {name:?}?"),
        }
    }
}

/// The kinds of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum ErrorKind {
    /// An argument is missing or wrong, such as a name.
    InvalidArgument,
    /// A topic setting is unknown, or its value is wrong.
    InvalidSetting,
    /// A batch is malformed, or fails its checksum.
    InvalidBatch,
    /// A record does not suit its topic, such as one without a key on a compacted topic.
    InvalidRecord,
    /// A record or batch is over a size limit, as sent or once decompressed.
    TooLarge {
        /// The size in bytes, or a lower bound on the size.
        size: u64,
        /// The largest size allowed.
        limit: u64,
    },
    /// There is no such topic, or it was deleted and made again.
    TopicNotFound,
    /// A topic of that name exists.
    TopicExists,
    /// The topic has no such partition.
    PartitionNotFound,
    /// There is no such group.
    GroupNotFound,
    /// The offset has expired, or lies past the end.
    OffsetOutOfRange {
        /// The offset asked for.
        requested: Offset,
        /// The oldest retained offset.
        start: Offset,
        /// The offset that the next record will get.
        end: Offset,
    },
    /// A count is at its limit, such as that of partitions or groups.
    LimitReached,
    /// An earlier batch was refused, and storing this one would have put the two out of order.
    EarlierBatchRefused,
    /// The broker's disk is full.
    DiskFull,
    /// The broker or the partition cannot be reached, or cannot serve for the moment.
    Unavailable,
    /// One of the broker's files is damaged, and the partition is out of service.
    Corrupt,
    /// The write may or may not have been stored.
    OutcomeUnknown,
    /// An `async` topic lost acknowledged records in a power cut.
    RecordsLost,
    /// The batch's sequence number does not follow its producer's last batch in the partition.
    OutOfSequence,
    /// A later producer has taken this one's id, or the transaction that it named is over.
    ProducerFenced,
    /// The broker did not give out this producer id, or has forgotten its transactional id.
    UnknownProducer,
    /// The group no longer has this member, which has lost its partitions and may join again.
    MemberEvicted,
    /// Another member has joined with the same static id, and has taken this one's place.
    MemberReplaced,
    /// The member no longer holds the partition, so it may not commit there.
    PartitionLost,
    /// The group has members, and only they may change its bookmarks.
    GroupActive,
    /// The group's members use another protocol than this one.
    WrongProtocol,
    /// A member of a classic Kafka group named a generation that is over.
    StaleGeneration,
    /// A classic Kafka group is between generations.
    Rebalancing,
    /// A consumer dropped a record without marking it done, so its bookmark could not move.
    RecordNotDone,
    /// Compaction has purged tombstones that a consumer had not read, so a copy of the topic that it
    /// keeps may hold deleted keys. The consumer goes on if it is polled again.
    TombstonesMissed,
    /// A stream job or a table met a record that it could not decode.
    Undecodable,
    /// A stream job's stored state was made with other settings, or has lost its bookmarks.
    StateMismatch,
    /// A stream job's own code failed, or its values could not be encoded or kept on disk.
    JobFailed,
    /// The transaction was aborted, such as for taking too long. The producer can begin another.
    TransactionAborted,
    /// The call does not suit the state that the transaction is in.
    WrongTransactionState,
    /// The call has to wait until a transaction has finished committing or aborting.
    TransactionPending,
    /// There is no such transactional id.
    TransactionNotFound,
    /// The broker needs a login, and the credentials were missing, wrong, expired or revoked.
    Unauthenticated,
    /// The user lacks a right. This error does not reveal whether the resource exists.
    PermissionDenied {
        /// The kind of resource on which the right is missing.
        on: Resource,
    },
    /// A user of that name exists.
    UserExists,
    /// There is no such user.
    UserNotFound,
    /// There is no such token.
    TokenNotFound,
    /// There is no such rule.
    RuleNotFound,
    /// There is no such queue.
    QueueNotFound,
    /// A queue of that name exists.
    QueueExists,
    /// A worker no longer has a job: its record has been delivered again, or has been settled before.
    LeaseLost,
    /// A fault in Tidelog, or a kind that this version does not know.
    Internal,
}

/// What trying a failed operation again would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retry {
    /// Nothing was changed, and it would fail again.
    Never,
    /// Nothing was changed, and it may succeed later.
    Safe,
    /// It may have taken effect, so trying again may store it twice.
    MayDuplicate,
}

impl ErrorKind {
    /// The kind's name in JSON, metrics and the audit log. These names never change.
    pub fn name(self) -> &'static str {
        use ErrorKind::*;
        match self {
            InvalidArgument => "invalid_argument",
            InvalidSetting => "invalid_setting",
            InvalidBatch => "invalid_batch",
            InvalidRecord => "invalid_record",
            TooLarge { .. } => "too_large",
            TopicNotFound => "topic_not_found",
            TopicExists => "topic_exists",
            PartitionNotFound => "partition_not_found",
            GroupNotFound => "group_not_found",
            OffsetOutOfRange { .. } => "offset_out_of_range",
            LimitReached => "limit_reached",
            EarlierBatchRefused => "earlier_batch_refused",
            DiskFull => "disk_full",
            Unavailable => "unavailable",
            Corrupt => "corrupt",
            OutcomeUnknown => "outcome_unknown",
            RecordsLost => "records_lost",
            OutOfSequence => "out_of_sequence",
            ProducerFenced => "producer_fenced",
            UnknownProducer => "unknown_producer",
            MemberEvicted => "member_evicted",
            MemberReplaced => "member_replaced",
            PartitionLost => "partition_lost",
            GroupActive => "group_active",
            WrongProtocol => "wrong_protocol",
            StaleGeneration => "stale_generation",
            Rebalancing => "rebalancing",
            RecordNotDone => "record_not_done",
            TombstonesMissed => "tombstones_missed",
            Undecodable => "undecodable",
            StateMismatch => "state_mismatch",
            JobFailed => "job_failed",
            TransactionAborted => "transaction_aborted",
            WrongTransactionState => "wrong_transaction_state",
            TransactionPending => "transaction_pending",
            TransactionNotFound => "transaction_not_found",
            Unauthenticated => "unauthenticated",
            PermissionDenied { .. } => "permission_denied",
            UserExists => "user_exists",
            UserNotFound => "user_not_found",
            TokenNotFound => "token_not_found",
            RuleNotFound => "rule_not_found",
            QueueNotFound => "queue_not_found",
            QueueExists => "queue_exists",
            LeaseLost => "lease_lost",
            Internal => "internal",
        }
    }

    /// An error of this kind. The message says what failed, why, and what to do next.
    pub fn because(self, message: impl Into<String>) -> Error {
        let (message, advice) = (message.into(), Advice::None);
        Error(Arc::new(Inner {
            kind: self,
            message,
            advice,
            limit: None,
            position: None,
            missing: None,
        }))
    }
}

impl Error {
    /// The kind of failure, with any details that the kind carries.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What trying again would do.
    pub fn retry(&self) -> Retry {
        use ErrorKind::*;
        match self.kind() {
            EarlierBatchRefused | DiskFull | Unavailable | TransactionPending => Retry::Safe,
            OutcomeUnknown | Internal => Retry::MayDuplicate,
            _ => Retry::Never,
        }
    }
}

/// Fields that Tidelog's own layers read, so that none has to search a message. They stay in the
/// process that made the error.
#[doc(hidden)]
impl Error {
    fn edit(mut self, change: impl FnOnce(&mut Inner)) -> Error {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// Adds fixed advice after the message.
    pub fn with_advice(self, text: &'static str) -> Error {
        self.edit(|it| it.advice = Advice::Text(text))
    }

    /// Replaces the advice with the name that was probably meant, if there is one.
    pub fn with_suggestion(self, name: Option<&str>) -> Error {
        match name {
            Some(name) => self.edit(|it| it.advice = Advice::DidYouMean(name.to_owned())),
            None => self,
        }
    }

    /// The name that was probably meant.
    pub fn suggestion(&self) -> Option<&str> {
        match &self.0.advice {
            Advice::DidYouMean(name) => Some(name),
            _ => None,
        }
    }

    /// Removes the advice or the suggestion.
    pub fn without_advice(self) -> Error {
        self.edit(|it| it.advice = Advice::None)
    }

    /// Records the name of the option whose limit was reached.
    pub fn with_limit(self, option: &'static str) -> Error {
        self.edit(|it| it.limit = Some(option))
    }

    /// The name of the option whose limit was reached.
    pub fn limit(&self) -> Option<&'static str> {
        self.0.limit
    }

    /// Records which character of the caller's text is wrong, counted from 1.
    pub fn with_position(self, position: usize) -> Error {
        self.edit(|it| it.position = Some(position))
    }

    /// Which character of the caller's text is wrong, counted from 1.
    pub fn position(&self) -> Option<usize> {
        self.0.position
    }

    /// What this node lacked for the request, if it is part of a cluster.
    pub fn missing(&self) -> Option<Missing> {
        self.0.missing
    }
}

/// Between nodes, an error is its kind, its text and what was missing.
#[cfg(feature = "serde")]
impl serde::Serialize for Error {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.kind(), self.to_string(), self.missing()).serialize(serializer)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Error {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Error, D::Error> {
        let (kind, text, missing) = <(ErrorKind, String, _)>::deserialize(deserializer)?;
        Ok(kind.because(text).edit(|it| it.missing = missing))
    }
}
