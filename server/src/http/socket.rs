//! Following a topic and producing to it over a WebSocket. Requests are carried out one at a time.

use bytes::Bytes;
use futures_util::future::{BoxFuture, OptionFuture};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tidelog_broker::access::Direction;
use tidelog_broker::filter::Filter;
use tidelog_broker::stopping;
use tidelog_protocol::{Error, ErrorKind, Result};
use tokio::time::{Instant, interval_at};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;

use super::coordinated::CoordinatorRequest;
use super::events::HEARTBEAT;
use super::groups::Commit;
use super::new_records::{Form, Options};
use super::page::{Page, PageFormat};
use super::produce::store;
use super::read_query::{ReadQuery, Transport};
use super::reader::{PageReader, ReadState};
use super::reply::{Failure, Reply, encode_error, invalid};
use super::request::{Caller, Name, Query};
use super::websocket::{Handshake, MAX_SOCKETS, WebSocket};
use crate::net::MemoryPermit;

const MAX_ID_BYTES: usize = 256;
const FORMAT: PageFormat = PageFormat { as_events: false, max_records: 1000, max_bytes: 256 << 10 };

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request<'a> {
    r#type: String,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    records: Option<&'a RawValue>,
    cursor: Option<String>,
    filter: Option<String>,
}

struct Conversation {
    caller: Caller,
    topic: String,
    group: Option<String>,
}

pub async fn connect(
    caller: Caller,
    Name(topic): Name,
    Query(query): Query<ReadQuery>,
    handshake: Result<Handshake, Failure>,
) -> Reply {
    caller.access.topic(&topic, "")?;
    query.check_is_for(Transport::Socket)?;
    let group = query.group.clone();
    let pages = match query.read {
        Some(false) => None,
        _ => Some(Pages::new(PageReader::open(&caller, &topic, query).await?, true)),
    };
    let handshake = handshake?;
    let socket_permit =
        caller.connection.listener.sockets.clone().try_acquire_owned().map_err(|_| {
            ErrorKind::Unavailable
                .because(format!("the broker has {MAX_SOCKETS} WebSockets, which is the most"))
        })?;
    Ok(handshake.accept(caller.connection.peer.requests.clone(), async move |socket| {
        let (_permit, closed) = (socket_permit, caller.connection.peer.status.closed.clone());
        closed.run_until_cancelled(Conversation { caller, topic, group }.run(socket, pages)).await;
    }))
}

/// The pages of a socket that reads.
struct Pages {
    /// Where the last page ended, which is where a new filter begins.
    state: ReadState,
    /// The read of the next page. It is kept while the client's messages are answered, or a client
    /// that kept sending would get no pages.
    reading: BoxFuture<'static, (PageReader, Result<(Page, MemoryPermit)>)>,
    /// The first page is sent at once, even if it is empty, so that the client has a cursor.
    is_first: bool,
}

impl Pages {
    fn new(mut reader: PageReader, is_first: bool) -> Pages {
        let state = reader.state.clone();
        let reading = Box::pin(async move {
            let deadline = if is_first { Instant::now() } else { Instant::now() + HEARTBEAT };
            let page = reader.next(FORMAT, deadline).await;
            (reader, page)
        });
        Pages { state, reading, is_first }
    }

    /// This is safe to cancel.
    async fn next(&mut self, caller: &Caller) -> Result<Bytes> {
        loop {
            let (reader, page) = self.reading.as_mut().await;
            let has_skipped = reader.can_skip() && reader.state.cursor != self.state.cursor;
            let is_due = self.is_first || has_skipped || reader.state.outages != self.state.outages;
            *self = Pages::new(reader, false);
            let (page, permit) = if caller.stop.is_cancelled() { Err(stopping()) } else { page }?;
            if is_due || !page.is_empty() {
                return Ok(permit.attach_to_buffer(page.into_json(&self.state.outages, true)));
            }
        }
    }
}

fn refusal(error: &Error) -> Value {
    json!({ "type": "error", "error": encode_error(error) })
}

impl Conversation {
    async fn run(self, mut socket: WebSocket, mut pages: Option<Pages>) {
        let (caller, mut heartbeat) =
            (&self.caller, interval_at(Instant::now() + HEARTBEAT, HEARTBEAT));
        let error = loop {
            let rights_changed = caller.access.rights_changed();
            if let Err(error) = caller.access.check_login() {
                break error;
            }
            let text = tokio::select! {
                () = rights_changed => continue,
                () = caller.stop.cancelled() => break stopping(),
                Some(page) = OptionFuture::from(pages.as_mut().map(|it| it.next(caller))) => {
                    match page {
                        Ok(page) => page,
                        Err(error) => break error,
                    }
                }
                message = socket.receive() => match message {
                    Some(Ok((Message::Text(text), _permit))) => {
                        self.encode(&self.answer(&text, &mut pages).await)
                    }
                    Some(Ok((Message::Binary(_), _))) => {
                        break invalid("a message is JSON, sent as text");
                    }
                    Some(Ok(_)) => continue,
                    Some(Err(why)) => break invalid(why),
                    None => return,
                },
                _ = heartbeat.tick() => match socket.ping().await {
                    Ok(()) => continue,
                    Err(_) => return,
                },
            };
            let Ok(rest) = socket.send(text).await else { return };
            socket = rest;
        };
        let code = if caller.stop.is_cancelled() { CloseCode::Away } else { CloseCode::Policy };
        // If these fail, the client has gone.
        if let Ok(socket) = socket.send(self.encode(&refusal(&error))).await {
            let _ = socket.close(code, error.kind().name()).await;
        }
    }

    fn encode(&self, message: &Value) -> Bytes {
        self.caller.charged(message.to_string().into_bytes())
    }

    async fn answer(&self, text: &str, pages: &mut Option<Pages>) -> Value {
        let request = serde_json::from_str::<Request>(text)
            .map_err(|why| invalid(format!("the message cannot be used: {why}")));
        let id =
            request.as_ref().ok().and_then(|it| it.id).filter(|id| id.get().len() <= MAX_ID_BYTES);
        let id = json!(id);
        let outcome = async { self.carry_out(request?, pages).await }.await;
        let mut reply = outcome.unwrap_or_else(|error| refusal(&error));
        reply["id"] = id;
        reply
    }

    async fn carry_out(&self, request: Request<'_>, pages: &mut Option<Pages>) -> Result<Value> {
        let caller = &self.caller;
        let Request { r#type, records, cursor, filter, .. } = request;
        if r#type == "produce" {
            caller.stop.run_until_cancelled(caller.access.pace(Direction::Produce)).await;
        }
        // The next page may be holding memory, and cannot be sent while this waits for the disk.
        let _busy = caller.connection.peer.replies.busy();
        match (r#type.as_str(), records, cursor, filter) {
            ("filter", None, None, Some(text)) if let Some(pages) = pages => {
                let reader = PageReader::resume(caller, pages.state.clone(), Filter::parse(&text)?);
                *pages = Pages::new(reader, pages.is_first);
                Ok(json!({ "type": "filtered" }))
            }
            ("produce", Some(records), None, None) => {
                let bytes = records.get().as_bytes().to_vec();
                let topic = self.topic.clone();
                let mut reply =
                    json!(store(caller, topic, bytes, Form::Json, Options::default()).await?);
                reply["type"] = "produced".into();
                Ok(reply)
            }
            ("commit", None, Some(cursor), None) if let Some(group) = self.group.clone() => {
                let commit = Commit::at(cursor);
                caller.on_coordinator(CoordinatorRequest::Commit { group, commit }).await?;
                Ok(json!({ "type": "committed" }))
            }
            _ => Err(invalid(
                "a message's `type` is `produce`, with `records`; `filter`, with a `filter`, on a socket that reads; or `commit`, with a `cursor` and a `group` in the query",
            )),
        }
    }
}
