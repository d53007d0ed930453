//! Works out from a body's `Content-Type` how its records are laid out.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};

use super::new_records::{Form, is_envelope};
use super::reply::Failure;

/// Types that name a batch of records in a layout that the broker does not read. Storing such a
/// body as one value would report success for records that no consumer ever sees.
const FOREIGN_BATCHES: [&str; 6] = [
    "application/vnd.kafka.",
    "application/cloudevents-batch",
    "application/json-seq",
    "application/stream+json",
    "application/x-json-stream",
    "multipart/",
];
/// What `curl -d` claims for any body.
const CURL_DEFAULT: &str = "application/x-www-form-urlencoded";

/// A body's type, in lower case and without parameters.
pub struct MediaType(String);

impl MediaType {
    pub fn of(headers: &HeaderMap) -> MediaType {
        let name = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()?.split(';').next());
        MediaType(name.unwrap_or_default().trim().to_ascii_lowercase())
    }

    pub fn form(&self) -> Result<Form, Failure> {
        match self.0.as_str() {
            "application/json" => Ok(Form::Json),
            "application/x-ndjson"
            | "application/ndjson"
            | "application/jsonl"
            | "application/x-jsonl"
            | "application/jsonlines"
            | "application/x-jsonlines" => Ok(Form::Lines),
            name if FOREIGN_BATCHES.iter().any(|prefix| name.starts_with(prefix)) => Err(
                unsupported(&format!("the broker does not read batches of the type {name:.80}")),
            ),
            _ => Ok(Form::Value),
        }
    }

    /// Refuses `{"records": [...]}` from a client that did not choose a type, since it could be
    /// meant as several records or as one value.
    pub fn check_body(&self, body: &[u8]) -> Result<(), Failure> {
        if [CURL_DEFAULT, ""].contains(&self.0.as_str()) && is_envelope(body) {
            return Err(unsupported("the body is a list of records, but its type does not say so"));
        }
        Ok(())
    }
}

fn unsupported(why: &str) -> Failure {
    let advice = "send {\"records\": [{\"value\": ...}]} as application/json, or one value as \
                  application/octet-stream";
    Failure::unrouted(StatusCode::UNSUPPORTED_MEDIA_TYPE, &format!("{why}; {advice}"))
}
