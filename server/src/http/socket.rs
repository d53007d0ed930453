//! Following a topic and producing to it over a WebSocket. Requests are carried out one at a time.

use futures_util::future::{BoxFuture, OptionFuture};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tidelog_protocol::{Error, ErrorKind, Result};
use tokio::time::{Instant, interval_at};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;

use super::events::HEARTBEAT;
use super::groups::Commit;
use super::new_records::{Form, Options};
use super::produce::store;
use super::reader::Reader;
use super::reading::{Reading, Transport};
use super::reply::{Failure, Reply, encode_error, invalid};
use super::request::{Caller, Name, Query};
use super::sheet::{Format, Sheet};
use super::websocket::{Handshake, MAX_SOCKETS, WebSocket};
use tidelog_broker::access::Direction;
use tidelog_broker::filter::Filter;
use tidelog_broker::stopping;

const MAX_ID_BYTES: usize = 256;
const FORMAT: Format = Format { as_events: false, max_records: 1000, max_bytes: 256 << 10 };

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
    Query(query): Query<Reading>,
    handshake: Result<Handshake, Failure>,
) -> Reply {
    caller.broker.topic(&topic, "")?;
    query.check_is_for(Transport::Socket)?;
    let group = query.group.clone();
    let pages = match query.read {
        Some(false) => None,
        _ => {
            let reader = Reader::open(&caller, topic.clone(), query).await?;
            Some(Pages { reader, reading: None, is_first: true })
        }
    };
    let handshake = handshake?;
    let place = caller.front.site.sockets.clone().try_acquire_owned().map_err(|_| {
        ErrorKind::Unavailable
            .because(format!("the broker has {MAX_SOCKETS} WebSockets, which is the most"))
    })?;
    Ok(handshake.accept(async move |socket| {
        let (_place, closed) = (place, caller.front.peer.status.closed.clone());
        closed.run_until_cancelled(Conversation { caller, topic, group }.run(socket, pages)).await;
    }))
}

/// The pages of a socket that reads.
struct Pages {
    /// As of the last page, which is where a new filter begins.
    reader: Reader,
    /// It outlives a turn of the conversation, or a client who kept talking would get no pages.
    reading: Option<BoxFuture<'static, (Reader, Result<Sheet>)>>,
    /// The first page comes at once, so that the client has a cursor.
    is_first: bool,
}

impl Pages {
    /// It is safe to cancel.
    async fn next(&mut self, caller: &Caller) -> Result<Vec<u8>> {
        loop {
            let reading = self.reading.get_or_insert_with(|| {
                let (mut reader, caller) = (self.reader.clone(), caller.clone());
                let deadline =
                    if self.is_first { Instant::now() } else { Instant::now() + HEARTBEAT };
                Box::pin(async move {
                    let sheet = reader.next(&caller, FORMAT, deadline).await;
                    (reader, sheet)
                })
            });
            let (reader, sheet) = reading.await;
            let has_skipped =
                reader.can_skip() && reader.cursor.encode() != self.reader.cursor.encode();
            let has_news = has_skipped || reader.outages != self.reader.outages;
            (self.reader, self.reading) = (reader, None);
            let sheet = if caller.stop.is_cancelled() { Err(stopping()) } else { sheet }?;
            if std::mem::take(&mut self.is_first) || has_news || !sheet.is_empty() {
                return Ok(sheet.into_page(&self.reader.cursor, &self.reader.outages, true));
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
            let rights_changed = caller.broker.rights_changed();
            if let Err(error) = caller.broker.check_login() {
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
                    Some(Ok(Message::Text(text))) => {
                        self.answer(&text, &mut pages).await.to_string().into_bytes()
                    }
                    Some(Ok(Message::Binary(_))) => break invalid("a message is JSON, sent as text"),
                    Some(Ok(_)) => continue,
                    Some(Err(why)) => break invalid(why),
                    None => return,
                },
                _ = heartbeat.tick() => match socket.ping().await {
                    Ok(()) => continue,
                    Err(_) => return,
                },
            };
            let _permit = caller.front.peer.replies.charge(text.len() as u64);
            caller.front.peer.replies.queue_for_grant();
            if socket.send(text).await.is_err() {
                return;
            }
        };
        let code = if caller.stop.is_cancelled() { CloseCode::Away } else { CloseCode::Policy };
        // If these fail, the client has gone.
        let _ = socket.send(refusal(&error).to_string().into_bytes()).await;
        let _ = socket.close(code, error.kind().name()).await;
    }

    async fn answer(&self, text: &str, pages: &mut Option<Pages>) -> Value {
        let request = serde_json::from_str::<Request>(text)
            .map_err(|why| invalid(format!("the message cannot be used: {why}")));
        let id =
            request.as_ref().ok().and_then(|it| it.id).filter(|id| id.get().len() <= MAX_ID_BYTES);
        let id = json!(id);
        let mut reply = async { self.carry_out(request?, pages).await }
            .await
            .unwrap_or_else(|error| refusal(&error));
        reply["id"] = id;
        reply
    }

    async fn carry_out(&self, request: Request<'_>, pages: &mut Option<Pages>) -> Result<Value> {
        let caller = &self.caller;
        let Request { r#type, records, cursor, filter, .. } = request;
        match (r#type.as_str(), records, cursor, filter) {
            ("filter", None, None, Some(text)) if let Some(pages) = pages => {
                (pages.reader.filter, pages.reading) = (Filter::parse(&text)?, None);
                Ok(json!({ "type": "filtered" }))
            }
            ("produce", Some(records), None, None) => {
                caller.stop.run_until_cancelled(caller.broker.pace(Direction::Produce)).await;
                let bytes = records.get().as_bytes().to_vec();
                let mut reply = json!(
                    store(caller, self.topic.clone(), bytes, Form::Json, Options::default())
                        .await?
                );
                reply["type"] = "produced".into();
                Ok(reply)
            }
            ("commit", None, Some(cursor), None) if let Some(group) = self.group.clone() => {
                Commit::at(cursor)
                    .store(&caller.broker, group)
                    .await
                    .map(|()| json!({ "type": "committed" }))
            }
            _ => Err(invalid(
                "a message's `type` is `produce`, with `records`; `filter`, with a `filter`, on a socket that reads; or `commit`, with a `cursor` and a `group` in the query",
            )),
        }
    }
}
