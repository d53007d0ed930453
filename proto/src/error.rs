//! Errors on the wire, as a message and as a gRPC status.

use prost::Message;
use tidelog_protocol::{Error, ErrorKind, Offset, Retry};
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Code, Status};

use crate::v1::error::Detail;
use crate::v1::{self, ErrorCode};

/// The trailer that holds the error alone, for clients that lack the `google.rpc` messages.
const TRAILER: &str = "tidelog-error-bin";

/// The longest message in a status. The trailers hold it four times, percent-encoded or in base64,
/// and gRPC clients take only 8 KiB of trailers by default.
const MAX_STATUS_MESSAGE_BYTES: usize = 1000;

/// The kinds that carry no facts, with their codes and gRPC's nearest.
const PLAIN_KINDS: &[(ErrorKind, ErrorCode, Code)] = &[
    (ErrorKind::InvalidArgument, ErrorCode::InvalidArgument, Code::InvalidArgument),
    (ErrorKind::InvalidSetting, ErrorCode::InvalidSetting, Code::InvalidArgument),
    (ErrorKind::InvalidBatch, ErrorCode::InvalidBatch, Code::InvalidArgument),
    (ErrorKind::InvalidRecord, ErrorCode::InvalidRecord, Code::InvalidArgument),
    (ErrorKind::TopicNotFound, ErrorCode::TopicNotFound, Code::NotFound),
    (ErrorKind::TopicExists, ErrorCode::TopicExists, Code::AlreadyExists),
    (ErrorKind::PartitionNotFound, ErrorCode::PartitionNotFound, Code::NotFound),
    (ErrorKind::GroupNotFound, ErrorCode::GroupNotFound, Code::NotFound),
    (ErrorKind::LimitReached, ErrorCode::LimitReached, Code::ResourceExhausted),
    (ErrorKind::EarlierBatchRefused, ErrorCode::EarlierBatchRefused, Code::Aborted),
    (ErrorKind::DiskFull, ErrorCode::DiskFull, Code::ResourceExhausted),
    (ErrorKind::Unavailable, ErrorCode::Unavailable, Code::Unavailable),
    (ErrorKind::Corrupt, ErrorCode::Corrupt, Code::DataLoss),
    (ErrorKind::OutcomeUnknown, ErrorCode::OutcomeUnknown, Code::Unknown),
    (ErrorKind::OutOfSequence, ErrorCode::OutOfSequence, Code::FailedPrecondition),
    (ErrorKind::ProducerFenced, ErrorCode::ProducerFenced, Code::FailedPrecondition),
    (ErrorKind::UnknownProducer, ErrorCode::UnknownProducer, Code::FailedPrecondition),
    (ErrorKind::MemberEvicted, ErrorCode::MemberEvicted, Code::FailedPrecondition),
    (ErrorKind::MemberReplaced, ErrorCode::MemberReplaced, Code::FailedPrecondition),
    (ErrorKind::PartitionLost, ErrorCode::PartitionLost, Code::FailedPrecondition),
    (ErrorKind::GroupActive, ErrorCode::GroupActive, Code::FailedPrecondition),
    (ErrorKind::WrongProtocol, ErrorCode::WrongProtocol, Code::FailedPrecondition),
    (ErrorKind::TransactionAborted, ErrorCode::TransactionAborted, Code::Aborted),
    (ErrorKind::WrongTransactionState, ErrorCode::WrongTransactionState, Code::FailedPrecondition),
    (ErrorKind::TransactionPending, ErrorCode::TransactionPending, Code::Unavailable),
    (ErrorKind::TransactionNotFound, ErrorCode::TransactionNotFound, Code::NotFound),
    (ErrorKind::Unauthenticated, ErrorCode::Unauthenticated, Code::Unauthenticated),
    (ErrorKind::UserExists, ErrorCode::UserExists, Code::AlreadyExists),
    (ErrorKind::UserNotFound, ErrorCode::UserNotFound, Code::NotFound),
    (ErrorKind::TokenNotFound, ErrorCode::TokenNotFound, Code::NotFound),
    (ErrorKind::RuleNotFound, ErrorCode::RuleNotFound, Code::NotFound),
];

fn encode_kind(kind: ErrorKind) -> (ErrorCode, Code, Option<Detail>) {
    match kind {
        ErrorKind::TooLarge { size, limit } => {
            let facts = Detail::TooLarge(v1::TooLarge { size, limit });
            (ErrorCode::TooLarge, Code::InvalidArgument, Some(facts))
        }
        ErrorKind::OffsetOutOfRange { requested, start, end } => {
            let facts = v1::OffsetOutOfRange { requested: requested.0, start: start.0, end: end.0 };
            (ErrorCode::OffsetOutOfRange, Code::OutOfRange, Some(Detail::OffsetOutOfRange(facts)))
        }
        ErrorKind::PermissionDenied { on } => {
            let facts = Detail::DeniedOn(v1::Resource::from(on).into());
            (ErrorCode::PermissionDenied, Code::PermissionDenied, Some(facts))
        }
        plain => match PLAIN_KINDS.iter().find(|row| row.0 == plain) {
            Some(&(_, ours, grpc)) => (ours, grpc, None),
            None => (ErrorCode::Internal, Code::Internal, None),
        },
    }
}

impl From<Error> for v1::Error {
    fn from(error: Error) -> v1::Error {
        let (code, _, detail) = encode_kind(error.kind());
        let retry = match error.retry() {
            Retry::Never => v1::Retry::Never,
            Retry::Safe => v1::Retry::Safe,
            _ => v1::Retry::MayDuplicate,
        };
        v1::Error { code: code.into(), message: error.to_string(), retry: retry.into(), detail }
    }
}

impl From<v1::Error> for Error {
    fn from(error: v1::Error) -> Error {
        let kind = match error.detail {
            Some(Detail::TooLarge(v1::TooLarge { size, limit })) => {
                ErrorKind::TooLarge { size, limit }
            }
            Some(Detail::OffsetOutOfRange(facts)) => ErrorKind::OffsetOutOfRange {
                requested: Offset(facts.requested),
                start: Offset(facts.start),
                end: Offset(facts.end),
            },
            Some(Detail::DeniedOn(on)) => ErrorKind::PermissionDenied {
                on: v1::Resource::try_from(on).unwrap_or_default().into(),
            },
            None => match PLAIN_KINDS.iter().find(|row| row.1 == error.code()) {
                Some(row) => row.0,
                None if error.retry() == v1::Retry::Safe => ErrorKind::Unavailable,
                None => ErrorKind::Internal,
            },
        };
        kind.because(error.message)
    }
}

/// Cuts the middle out of a long message, since its end tells what to do.
fn shorten(message: String) -> String {
    if message.len() <= MAX_STATUS_MESSAGE_BYTES {
        return message;
    }
    let kept = MAX_STATUS_MESSAGE_BYTES / 2 - "…".len();
    let head = &message[..message.floor_char_boundary(kept)];
    let tail = &message[message.ceil_char_boundary(message.len() - kept)..];
    format!("{head}…{tail}")
}

/// The status with which a call fails for `error`.
pub fn to_status(error: Error) -> Status {
    let (_, code, _) = encode_kind(error.kind());
    let mut error = v1::Error::from(error);
    error.message = shorten(error.message);
    let encoded = error.encode_to_vec();
    let mut trailers = MetadataMap::new();
    trailers.insert_bin(TRAILER, MetadataValue::from_bytes(&encoded));
    let type_url = "type.googleapis.com/tidelog.v1.Error".to_owned();
    let details = vec![prost_types::Any { type_url, value: encoded }];
    let standard =
        tonic_types::Status { code: code.into(), message: error.message.clone(), details };
    Status::with_details_and_metadata(
        code,
        error.message,
        standard.encode_to_vec().into(),
        trailers,
    )
}

/// The broker's error inside `status`, or `None` if the call failed in the transport.
pub fn from_status(status: &Status) -> Option<Error> {
    let encoded = status.metadata().get_bin(TRAILER)?.to_bytes().ok()?;
    v1::Error::decode(encoded).ok().map(Error::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_fits_the_trailers_and_keeps_both_ends() {
        let message = format!("group {} does not exist", "é".repeat(16_000));
        let status = to_status(ErrorKind::GroupNotFound.because(message));
        let told = from_status(&status).unwrap().to_string();
        assert!(told.starts_with("group é") && told.ends_with("é does not exist"), "{told}");
        let response = status.into_http::<()>();
        let size = response.headers().iter().map(|(name, it)| name.as_str().len() + it.len() + 32);
        assert!(size.sum::<usize>() < 8 << 10);
    }

    #[test]
    fn every_kind_survives_the_wire() {
        let with_facts = [
            ErrorKind::TooLarge { size: 2, limit: 1 },
            ErrorKind::OffsetOutOfRange { requested: Offset(1), start: Offset(2), end: Offset(3) },
            ErrorKind::PermissionDenied { on: tidelog_protocol::Resource::Group },
            ErrorKind::Internal,
        ];
        for kind in PLAIN_KINDS.iter().map(|row| row.0).chain(with_facts) {
            let error = kind.because("the reason");
            let code = v1::Error::from(error.clone()).code().as_str_name().to_lowercase();
            assert_eq!(code, format!("error_code_{}", kind.name()));
            assert_eq!(from_status(&to_status(error.clone())), Some(error));
        }
    }
}
