//! The two ways in which a request fails. A [`Fatal`] error closes the connection. A [`Refusal`] is
//! sent in the response, and this is the one place where the broker's errors become Kafka's codes.
//!
//! No error becomes `UNKNOWN_SERVER_ERROR`, since clients disagree on whether to retry that.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;
use tidelog_protocol::{Error, ErrorKind, Missing, Resource};

/// A string in the older versions of the protocol has a 15-bit length.
const MAX_MESSAGE_CHARS: usize = 2000;

/// An error that closes the connection.
#[derive(Debug, thiserror::Error)]
pub enum Fatal {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The client sent something that cannot be answered. The text is for the broker's log.
    #[error("{0}")]
    Protocol(String),
}

/// An error code and its message, as a response carries them.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: i16,
    pub message: Option<StrBytes>,
}

impl Refusal {
    pub fn of(code: Code) -> Refusal {
        Refusal { code: code.code(), message: None }
    }

    pub fn because(code: Code, message: impl ToString) -> Refusal {
        let message: String = message.to_string().chars().take(MAX_MESSAGE_CHARS).collect();
        Refusal { code: code.code(), message: Some(message.into()) }
    }

    /// The code and message for an outcome. Success is code 0 without a message.
    pub fn in_outcome<T>(outcome: &Result<T, Refusal>) -> Refusal {
        outcome.as_ref().err().cloned().unwrap_or(Refusal { code: 0, message: None })
    }

    /// For a call to the group coordinator.
    pub fn of_group(error: Error) -> Refusal {
        let code = match error.kind() {
            ErrorKind::InvalidArgument | ErrorKind::TooLarge { .. } => Code::InvalidRequest,
            ErrorKind::InvalidSetting => Code::InvalidSessionTimeout,
            ErrorKind::GroupNotFound => Code::GroupIdNotFound,
            ErrorKind::LimitReached => Code::GroupMaxSizeReached,
            ErrorKind::MemberEvicted => Code::UnknownMemberId,
            ErrorKind::MemberReplaced => Code::FencedInstanceId,
            ErrorKind::PartitionLost => Code::StaleMemberEpoch,
            ErrorKind::GroupActive => Code::NonEmptyGroup,
            ErrorKind::WrongProtocol => Code::InconsistentGroupProtocol,
            ErrorKind::StaleGeneration => Code::IllegalGeneration,
            ErrorKind::Rebalancing => Code::RebalanceInProgress,
            // Bookmarks can be part of a transaction.
            _ => return Refusal::of_transaction(error),
        };
        Refusal::because(code, error)
    }

    /// For a call to the transaction coordinator.
    pub fn of_transaction(error: Error) -> Refusal {
        let code = match error.kind() {
            ErrorKind::InvalidArgument => Code::InvalidRequest,
            ErrorKind::InvalidSetting => Code::InvalidTransactionTimeout,
            ErrorKind::LimitReached => Code::PolicyViolation,
            ErrorKind::ProducerFenced | ErrorKind::TransactionAborted => Code::ProducerFenced,
            ErrorKind::UnknownProducer => Code::InvalidProducerIdMapping,
            ErrorKind::WrongTransactionState => Code::InvalidTxnState,
            ErrorKind::TransactionPending => Code::ConcurrentTransactions,
            ErrorKind::TransactionNotFound => Code::TransactionalIdNotFound,
            ErrorKind::PermissionDenied { .. } | ErrorKind::Unauthenticated => return error.into(),
            _ if error.missing() == Some(Missing::Leadership) => Code::NotCoordinator,
            // Every call to a coordinator may be repeated.
            _ => Code::CoordinatorNotAvailable,
        };
        Refusal::because(code, error)
    }

    /// For a change of topics. On `NOT_CONTROLLER`, clients look for a controller and try again.
    pub fn of_controller(error: Error) -> Refusal {
        Refusal::from(error).recode(Code::NotLeaderOrFollower, Code::NotController)
    }

    /// Replaces `PRODUCER_FENCED` in the versions before `first`, which do not have that code.
    pub fn fenced_since(self, first: i16, version: i16) -> Refusal {
        if version >= first {
            return self;
        }
        self.recode(Code::ProducerFenced, Code::InvalidProducerEpoch)
    }

    /// Replaces the code `from` with `to`.
    pub fn recode(self, from: Code, to: Code) -> Refusal {
        Refusal { code: if self.code == from.code() { to.code() } else { self.code }, ..self }
    }
}

/// For a call about topics or records.
impl From<Error> for Refusal {
    fn from(error: Error) -> Refusal {
        let code = match error.kind() {
            ErrorKind::InvalidArgument => Code::InvalidRequest,
            ErrorKind::InvalidSetting => Code::InvalidConfig,
            ErrorKind::InvalidBatch | ErrorKind::InvalidRecord => Code::InvalidRecord,
            ErrorKind::TooLarge { .. } => Code::MessageTooLarge,
            ErrorKind::TopicNotFound | ErrorKind::PartitionNotFound => {
                Code::UnknownTopicOrPartition
            }
            ErrorKind::TopicExists => Code::TopicAlreadyExists,
            ErrorKind::OffsetOutOfRange { .. } => Code::OffsetOutOfRange,
            ErrorKind::LimitReached => Code::PolicyViolation,
            ErrorKind::OutOfSequence => Code::OutOfOrderSequenceNumber,
            ErrorKind::ProducerFenced | ErrorKind::TransactionAborted => Code::InvalidProducerEpoch,
            ErrorKind::WrongTransactionState => Code::InvalidTxnState,
            // Every version of every client retries on this code.
            ErrorKind::TransactionPending => Code::NotEnoughReplicas,
            ErrorKind::UnknownProducer => Code::UnknownProducerId,
            ErrorKind::PermissionDenied { on: Resource::Topic } => Code::TopicAuthorizationFailed,
            ErrorKind::PermissionDenied { on: Resource::Group } => Code::GroupAuthorizationFailed,
            ErrorKind::PermissionDenied { on: Resource::Transaction } => {
                Code::TransactionalIdAuthorizationFailed
            }
            ErrorKind::PermissionDenied { .. } | ErrorKind::Unauthenticated => {
                Code::ClusterAuthorizationFailed
            }
            ErrorKind::UserNotFound | ErrorKind::RuleNotFound => Code::ResourceNotFound,
            _ if error.missing() == Some(Missing::Leadership) => Code::NotLeaderOrFollower,
            _ if error.missing() == Some(Missing::Replicas) => Code::NotEnoughReplicas,
            ErrorKind::DiskFull
            | ErrorKind::Unavailable
            | ErrorKind::Corrupt
            | ErrorKind::EarlierBatchRefused => Code::KafkaStorageError,
            // Clients take this code to mean that the write may have happened.
            _ => Code::RequestTimedOut,
        };
        Refusal::because(code, error)
    }
}

/// The error code of an outcome, which is 0 for success.
pub fn code_of<T>(outcome: &Result<T, Refusal>) -> i16 {
    outcome.as_ref().err().map_or(0, |refusal| refusal.code)
}

pub fn refuse<T>(code: Code, message: impl ToString) -> Result<T, Refusal> {
    Err(Refusal::because(code, message))
}

/// A default `$Response` with the error code and the error message of an outcome.
macro_rules! with_outcome {
    ($Response:ident, $outcome:expr) => {{
        let Refusal { code, message } = Refusal::in_outcome($outcome);
        $Response::default().with_error_code(code).with_error_message(message)
    }};
}
pub(super) use with_outcome;

/// An API's name, for the broker's log.
pub fn api_name(key: i16) -> String {
    ApiKey::try_from(key)
        .map_or_else(|_| format!("the unknown API {key}"), |key| format!("{key:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_node_lacks_becomes_a_code_on_which_clients_try_again() {
        let codes = |missing: Missing| {
            let all =
                [Refusal::from, Refusal::of_controller, Refusal::of_group, Refusal::of_transaction];
            all.map(|refuse| Code::try_from_code(refuse(missing.because("why")).code).unwrap())
        };
        use Code::*;
        assert_eq!(
            codes(Missing::Leadership),
            [NotLeaderOrFollower, NotController, NotCoordinator, NotCoordinator]
        );
        assert_eq!(
            codes(Missing::Replicas),
            [
                NotEnoughReplicas,
                NotEnoughReplicas,
                CoordinatorNotAvailable,
                CoordinatorNotAvailable
            ]
        );
    }
}
