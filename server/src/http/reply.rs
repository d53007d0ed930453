//! Replies as JSON, and the one place where the broker's errors become HTTP's.

use std::collections::BTreeMap;

use axum::Extension;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde::Serialize;
use serde_json::{Value, json};
use tidelog_protocol::{Error, ErrorKind, Retry};

pub type Reply = Result<Response, Failure>;

pub struct Failure(StatusCode, Error);

/// A body of JSON, with the line end that follows it.
pub fn to_json(body: impl Serialize) -> Bytes {
    let mut json = serde_json::to_vec(&body).expect("every key is text");
    json.push(b'\n');
    json.into()
}

/// An object whose only field is an array.
pub fn to_list(name: &str, items: impl Iterator<Item = impl Serialize>) -> Bytes {
    to_json(BTreeMap::from([(name, Vec::from_iter(items))]))
}

pub fn with_json(body: Bytes) -> Response {
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}

pub fn json(body: impl Serialize) -> Response {
    with_json(to_json(body))
}

pub fn list(name: &str, items: impl Iterator<Item = impl Serialize>) -> Response {
    with_json(to_list(name, items))
}

/// Marks a response whose body carries its own memory permits, so that it is not charged again.
#[derive(Clone)]
pub struct Prepaid;

pub fn prepaid(content_type: &'static str, body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, content_type)], Extension(Prepaid), body.into()).into_response()
}

pub fn created(body: impl Serialize) -> Response {
    (StatusCode::CREATED, json(body)).into_response()
}

pub fn done((): ()) -> Response {
    json(json!({}))
}

pub fn invalid(why: impl ToString) -> Error {
    ErrorKind::InvalidArgument.because(why.to_string())
}

pub fn encode_error(error: &Error) -> Value {
    let retry = match error.retry() {
        Retry::Never => "never",
        Retry::Safe => "safe",
        _ => "may_duplicate",
    };
    let mut fields =
        json!({ "code": error.kind().name(), "message": error.to_string(), "retry": retry });
    let facts = match error.kind() {
        ErrorKind::TooLarge { size, limit } => vec![("size", size), ("limit", limit)],
        ErrorKind::OffsetOutOfRange { requested, start, end } => {
            vec![("requested", requested.0), ("start", start.0), ("end", end.0)]
        }
        _ => Vec::new(),
    };
    facts.into_iter().for_each(|(name, fact)| fields[name] = fact.into());
    if let Some(position) = error.position() {
        fields["position"] = position.into();
    }
    fields
}

/// A 404 for a look-up that found nothing. No `ErrorKind` fits, since gRPC answers that with success.
pub fn not_found(why: &str) -> Response {
    let error = json!({ "code": "not_found", "message": why, "retry": "never" });
    (StatusCode::NOT_FOUND, json(json!({ "error": error }))).into_response()
}

impl Failure {
    pub fn no_such_path() -> Failure {
        Failure::unrouted(StatusCode::NOT_FOUND, "there is nothing at this path")
    }

    pub fn unrouted(status: StatusCode, why: &str) -> Failure {
        Failure(status, invalid(format!("{why}; see /v1/openapi.yaml")))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        use ErrorKind::*;
        let status = match error.kind() {
            InvalidArgument | InvalidSetting | InvalidBatch | InvalidRecord => {
                StatusCode::BAD_REQUEST
            }
            Unauthenticated => StatusCode::UNAUTHORIZED,
            PermissionDenied { .. } => StatusCode::FORBIDDEN,
            TopicNotFound | PartitionNotFound | GroupNotFound | TransactionNotFound
            | UserNotFound | TokenNotFound | RuleNotFound | QueueNotFound => StatusCode::NOT_FOUND,
            TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            OffsetOutOfRange { .. } => StatusCode::RANGE_NOT_SATISFIABLE,
            Unavailable | TransactionPending => StatusCode::SERVICE_UNAVAILABLE,
            DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            Corrupt | OutcomeUnknown | Internal => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::CONFLICT,
        };
        Failure(status, error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, json(json!({ "error": encode_error(&self.1) }))).into_response()
    }
}
