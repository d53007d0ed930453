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
use tokio::time::Instant;

use super::reader::Reader;
use super::reading::Reading;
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
    if let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) {
        query.cursor = Some(String::from_utf8_lossy(id.as_bytes()).into_owned());
    }
    let (reader, mut first) = (Reader::open(&caller, topic, query).await?, Vec::new());
    push_event(&mut first, "position", &reader.cursor, json!({}));
    let rest = stream::unfold(Some((caller, reader)), async |state| {
        // At a stop it simply ends, so that a browser comes back by itself.
        let (caller, mut reader) = state.filter(|(caller, _)| !caller.stop.is_cancelled())?;
        let before = reader.cursor.encode();
        match reader.next(&caller, FORMAT, Instant::now() + HEARTBEAT).await {
            // Otherwise whoever came back would have all that a filter has passed over read again.
            Ok(mut sheet)
                if sheet.is_empty()
                    && !reader.filter.picks_all()
                    && reader.cursor.encode() != before =>
            {
                push_event(&mut sheet.bytes, "position", &reader.cursor, json!({}));
                Some((sheet.bytes, Some((caller, reader))))
            }
            Ok(sheet) if sheet.is_empty() => Some((b":\n\n".to_vec(), Some((caller, reader)))),
            Ok(sheet) => Some((sheet.bytes, Some((caller, reader)))),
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
