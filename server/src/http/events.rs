//! Following a topic as server-sent events. Each event's id is the cursor after it, so a client that
//! comes back with `Last-Event-ID` misses nothing and sees nothing twice.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use serde_json::json;
use tidelog_protocol::Result;
use tokio::time::Instant;

use super::page::{PageFormat, push_event};
use super::read_query::{ReadQuery, Transport};
use super::reader::{PageReader, ReadState};
use super::reply::{Reply, encode_error, prepaid};
use super::request::{Caller, Name, Query};

/// Proxies close a stream that is silent for long.
pub const HEARTBEAT: Duration = Duration::from_secs(15);
const FORMAT: PageFormat = PageFormat { as_events: true, max_records: 1000, max_bytes: 256 << 10 };

pub async fn follow(
    caller: Caller,
    Name(topic): Name,
    Query(mut query): Query<ReadQuery>,
    headers: HeaderMap,
) -> Reply {
    query.check_is_for(Transport::Events)?;
    if let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) {
        query.cursor = Some(String::from_utf8_lossy(id.as_bytes()).into_owned());
    }
    let (reader, mut first) = (PageReader::open(&caller, &topic, query).await?, Vec::new());
    let ReadState { cursor, outages, .. } = &reader.state;
    push_event(&mut first, "position", cursor, json!({}));
    if !outages.is_empty() {
        push_event(&mut first, "outages", cursor, outages.encode());
    }
    let first = caller.charged(first);
    let rest = stream::unfold(Some((caller, reader)), async |state| {
        // When the broker stops, the stream ends without a failure, so that a browser reconnects.
        let (caller, mut reader) = state.filter(|(caller, _)| !caller.stop.is_cancelled())?;
        match next_events(&mut reader).await {
            Ok(events) => Some((events, Some((caller, reader)))),
            Err(error) => {
                let mut last = Vec::new();
                push_event(&mut last, "failure", &reader.state.cursor, encode_error(&error));
                Some((caller.charged(last), None))
            }
        }
    });
    let body = Body::from_stream(stream::iter([first]).chain(rest).map(Ok::<_, Infallible>));
    // The header keeps nginx from holding events back.
    Ok(([("x-accel-buffering", "no")], prepaid("text/event-stream", body)).into_response())
}

/// The events that come next, or a comment if there are none within a heartbeat.
async fn next_events(reader: &mut PageReader) -> Result<Bytes> {
    let before = reader.state.clone();
    let (page, permit) = reader.next(FORMAT, Instant::now() + HEARTBEAT).await?;
    let (mut events, ReadState { cursor, outages, .. }) = (page.bytes, &reader.state);
    if *outages != before.outages {
        push_event(&mut events, "outages", cursor, outages.encode());
    }
    // Without a new id, a reconnect would make the broker filter the skipped records again.
    if events.is_empty() && reader.can_skip() && *cursor != before.cursor {
        push_event(&mut events, "position", cursor, json!({}));
    }
    Ok(permit.attach_to_buffer(if events.is_empty() { b":\n\n".to_vec() } else { events }))
}
