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

/// Makes a row for each kind. A kind has the same name in `ErrorKind` and in `ErrorCode`.
macro_rules! by_grpc_code {
    ($($code:ident => $($kind:ident)+;)+) => {
        &[$($((ErrorKind::$kind, ErrorCode::$kind, Code::$code),)+)+]
    };
}

/// The kinds that carry no details, listed under the nearest gRPC status code.
const PLAIN_KINDS: &[(ErrorKind, ErrorCode, Code)] = by_grpc_code! {
    InvalidArgument => InvalidArgument InvalidSetting InvalidBatch InvalidRecord;
    NotFound => TopicNotFound PartitionNotFound GroupNotFound TransactionNotFound UserNotFound
        TokenNotFound RuleNotFound QueueNotFound;
    AlreadyExists => TopicExists UserExists QueueExists;
    ResourceExhausted => LimitReached DiskFull;
    Aborted => EarlierBatchRefused TransactionAborted;
    Unavailable => Unavailable TransactionPending;
    DataLoss => Corrupt;
    Unknown => OutcomeUnknown;
    FailedPrecondition => OutOfSequence ProducerFenced UnknownProducer MemberEvicted MemberReplaced
        PartitionLost GroupActive WrongProtocol WrongTransactionState;
    Unauthenticated => Unauthenticated;
};

fn encode_kind(kind: ErrorKind) -> (ErrorCode, Code, Option<Detail>) {
    match kind {
        ErrorKind::TooLarge { size, limit } => {
            let detail = Detail::TooLarge(v1::TooLarge { size, limit });
            (ErrorCode::TooLarge, Code::InvalidArgument, Some(detail))
        }
        ErrorKind::OffsetOutOfRange { requested, start, end } => {
            let detail =
                v1::OffsetOutOfRange { requested: requested.0, start: start.0, end: end.0 };
            (ErrorCode::OffsetOutOfRange, Code::OutOfRange, Some(Detail::OffsetOutOfRange(detail)))
        }
        ErrorKind::PermissionDenied { on } => {
            let detail = Detail::DeniedOn(v1::Resource::from(on).into());
            (ErrorCode::PermissionDenied, Code::PermissionDenied, Some(detail))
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
            Some(Detail::OffsetOutOfRange(detail)) => ErrorKind::OffsetOutOfRange {
                requested: Offset(detail.requested),
                start: Offset(detail.start),
                end: Offset(detail.end),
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
    let details = standard.encode_to_vec().into();
    Status::with_details_and_metadata(code, error.message, details, trailers)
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
        let with_details = [
            ErrorKind::TooLarge { size: 2, limit: 1 },
            ErrorKind::OffsetOutOfRange { requested: Offset(1), start: Offset(2), end: Offset(3) },
            ErrorKind::PermissionDenied { on: tidelog_protocol::Resource::Group },
            ErrorKind::Internal,
        ];
        for kind in PLAIN_KINDS.iter().map(|row| row.0).chain(with_details) {
            let error = kind.because("the reason");
            let code = v1::Error::from(error.clone()).code().as_str_name().to_lowercase();
            assert_eq!(code, format!("error_code_{}", kind.name()));
            assert_eq!(from_status(&to_status(error.clone())), Some(error));
        }
    }
}
