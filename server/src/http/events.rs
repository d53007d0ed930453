//! Following a topic as server-sent events. Each event's id is the cursor after it, so a client that
//! comes back with `Last-Event-ID` misses nothing and sees nothing twice.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use serde_json::json;
use tidelog_protocol::Result;
use tokio::time::Instant;

use super::reader::Reader;
use super::reading::{Reading, Transport};
use super::reply::{Reply, encode_error};
use super::request::{Caller, Name, Query};
use super::sheet::{Format, push_event};

/// Proxies close a stream that is silent for long.
pub const HEARTBEAT: Duration = Duration::from_secs(15);
const FORMAT: Format = Format { as_events: true, max_records: 1000, max_bytes: 256 << 10 };

pub async fn follow(
    caller: Caller,
    Name(topic): Name,
    Query(mut query): Query<Reading>,
    headers: HeaderMap,
) -> Reply {
    query.check_is_for(Transport::Events)?;
    if let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) {
        query.cursor = Some(String::from_utf8_lossy(id.as_bytes()).into_owned());
    }
    let (reader, mut first) = (Reader::open(&caller, topic, query).await?, Vec::new());
    push_event(&mut first, "position", &reader.cursor, json!({}));
    if !reader.outages.is_empty() {
        push_event(&mut first, "outages", &reader.cursor, reader.outages.encode());
    }
    let rest = stream::unfold(Some((caller, reader)), async |state| {
        // At a stop it simply ends, so that a browser comes back by itself.
        let (caller, mut reader) = state.filter(|(caller, _)| !caller.stop.is_cancelled())?;
        match next_events(&caller, &mut reader).await {
            Ok(events) => Some((events, Some((caller, reader)))),
            Err(error) => {
                let mut last = Vec::new();
                push_event(&mut last, "failure", &reader.cursor, encode_error(&error));
                Some((last, None))
            }
        }
    });
    let body = Body::from_stream(stream::iter([first]).chain(rest).map(Ok::<_, Infallible>));
    // The second keeps nginx from holding events back.
    Ok(([(CONTENT_TYPE.as_str(), "text/event-stream"), ("x-accel-buffering", "no")], body)
        .into_response())
}

/// The events that come next, or a comment if there are none within a heartbeat.
async fn next_events(caller: &Caller, reader: &mut Reader) -> Result<Vec<u8>> {
    let (cursor, outages) = (reader.cursor.encode(), reader.outages.clone());
    let mut events = reader.next(caller, FORMAT, Instant::now() + HEARTBEAT).await?.bytes;
    if reader.outages != outages {
        push_event(&mut events, "outages", &reader.cursor, reader.outages.encode());
    }
    // Otherwise whoever came back would have all that a filter has passed over read again.
    if events.is_empty() && reader.can_skip() && reader.cursor.encode() != cursor {
        push_event(&mut events, "position", &reader.cursor, json!({}));
    }
    Ok(if events.is_empty() { b":\n\n".to_vec() } else { events })
}
