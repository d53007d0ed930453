//! One client's connection. Requests take effect in order, and are answered in order.
//!
//! Produce requests are written without waiting for the syncs of those before them. Any other
//! request waits until all before it are answered, and holds up those behind it, as in Kafka.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use kafka_protocol::messages::{ApiKey, ProduceRequest};
use tidelog_proto::framing::Pieces;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::api::{APIS, versions_refusal, write_all};
use super::call::{Call, Session};
use super::dispatch::{Answer, Incoming, Reply, walk};
use super::error::api_name;
use super::frame::Frames;
use crate::net::{Connection, Packet};
use tidelog_broker::access::Direction;

/// With this many produce requests unanswered, no more are read.
const MAX_UNANSWERED: usize = 1024;
/// The largest request of a peer that has yet to log in.
const MAX_STRANGERS_BYTES: usize = 8 << 10;

struct Conversation {
    socket: Connection,
    session: Arc<Session>,
    frames: Frames,
    unanswered: FuturesOrdered<Reply>,
}

#[derive(Debug, thiserror::Error)]
enum Ending {
    /// The peer has gone, which is no news.
    #[error(transparent)]
    Broken(#[from] io::Error),
    #[error("{0}")]
    Refused(String),
}

impl From<String> for Ending {
    fn from(why: String) -> Ending {
        Ending::Refused(why)
    }
}

pub async fn serve(socket: Connection, session: Arc<Session>) {
    let frames =
        Frames::new(&session.peer.requests, session.settings().limits.request_bytes as usize);
    let peer = session.peer.status.address;
    let mut conversation =
        Conversation { socket, session, frames, unanswered: FuturesOrdered::new() };
    match conversation.run().await.and(conversation.drain().await) {
        Ok(()) => {}
        Err(Ending::Broken(error)) => tracing::debug!(%peer, %error, "a Kafka connection broke"),
        Err(Ending::Refused(why)) => tracing::warn!(%peer, "closed a Kafka connection: {why}"),
    }
}

/// Hands a request to its API's handler.
async fn answer(request: Incoming) -> Result<Packet, String> {
    let Some(api) = APIS.iter().find(|api| api.key == request.key) else {
        return Err(format!("it sent {}, which is not served", api_name(request.key)));
    };
    if api.key == ApiKey::ApiVersions as i16 && !api.versions.contains(&request.call.version) {
        return versions_refusal().encode(&Call { version: 0, ..request.call });
    }
    (api.start)(request)?.await
}

async fn read(socket: &mut Connection, frames: &mut Frames) -> io::Result<usize> {
    poll_fn(|context| socket.peer.requests.poll_granted(context, || false)).await;
    let lookahead = socket.peer.lookahead();
    socket.read_buf(&mut frames.room(lookahead)).await
}

/// The reply to the oldest produce request. Only while this is awaited is the disk to blame for what
/// the connection holds, and not while its peer fails to read.
async fn synced(
    session: &Session,
    unanswered: &mut FuturesOrdered<Reply>,
) -> Option<Result<Packet, String>> {
    let _busy = session.peer.busy();
    unanswered.next().await
}

impl Conversation {
    async fn run(&mut self) -> Result<(), Ending> {
        loop {
            self.take_requests().await?;
            if self.session.peer.status.needs_login()
                && self.frames.announced() > MAX_STRANGERS_BYTES
            {
                return Err("it began a large request without logging in".to_owned().into());
            }
            tokio::select! {
                biased;
                () = self.session.stop.cancelled() => return Ok(()),
                Some(reply) = synced(&self.session, &mut self.unanswered) => self.send(reply).await?,
                read = read(&mut self.socket, &mut self.frames),
                    if self.unanswered.len() < MAX_UNANSWERED =>
                {
                    if read? == 0 {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Acts on every request that has arrived whole.
    async fn take_requests(&mut self) -> Result<(), Ending> {
        let mut produces = Vec::new();
        loop {
            if self.session.login.expects_bare_message() {
                let Some((message, _permit)) = self.frames.next_bare()? else { return Ok(()) };
                self.answer_bare(&message).await?;
                continue;
            }
            let frame = self.frames.next();
            let next =
                frame.and_then(|it| it.map(|it| Incoming::new(&self.session, it)).transpose());
            match next {
                Ok(Some(request)) if request.key == ApiKey::Produce as i16 => {
                    produces.push(request)
                }
                other => {
                    if !produces.is_empty() {
                        self.produce(std::mem::take(&mut produces)).await?;
                    }
                    let Some(request) = other? else { return Ok(()) };
                    self.drain().await?;
                    let reply = answer(request).await;
                    self.send(reply).await?;
                    self.session.login.check()?;
                }
            }
        }
    }

    /// Takes one step of a login that began with SaslHandshake 0.
    async fn answer_bare(&mut self, message: &[u8]) -> Result<(), Ending> {
        let outcome = self.session.login.step(message).await;
        self.session.login.check()?;
        let reply = outcome.unwrap_or_default();
        let frame = [&(reply.len() as u32).to_be_bytes()[..], reply.as_bytes()].concat();
        self.send(Ok(Packet::from(Bytes::from(frame)))).await
    }

    /// Writes the requests up to the first that is malformed.
    async fn produce(&mut self, requests: Vec<Incoming>) -> Result<(), Ending> {
        let caller = &requests[0].call.broker;
        if !caller.debt(Direction::Produce).is_zero() {
            // The replies tell the client how long to hold off.
            self.drain().await?;
            self.session.stop.run_until_cancelled(caller.pace(Direction::Produce)).await;
            self.socket.reset_idle_timeout();
        }
        let mut walked = Vec::with_capacity(requests.len());
        let outcome =
            requests.into_iter().try_for_each(|Incoming { call, body, permit, .. }| {
                walk::<ProduceRequest>(call.version, body).map(|it| walked.push((call, it, permit)))
            });
        let (peer, bytes) =
            (self.session.peer.clone(), walked.iter().map(|(_, it, _)| it.decoded_bytes).sum());
        let mut decoded = peer.decoded.charge(0);
        if !decoded.try_grow(bytes) {
            // The replies that it has not sent hold some of what it would wait for.
            self.drain().await?;
            decoded = peer.acquire_decoded(bytes).await;
        }
        Ok(write_all(&self.session, walked, decoded, &mut self.unanswered).await.and(outcome)?)
    }

    async fn drain(&mut self) -> Result<(), Ending> {
        while let Some(reply) = synced(&self.session, &mut self.unanswered).await {
            self.send(reply).await?;
        }
        Ok(())
    }

    /// After a reply that fails, no later one may be sent.
    async fn send(&mut self, reply: Result<Packet, String>) -> Result<(), Ending> {
        let later = std::mem::take(&mut self.unanswered);
        let patience = self.session.settings().kafka.idle_timeout;
        let (reply, mut permit) = (reply?, self.session.reply.lock().split(u64::MAX));
        // A small part of a fetch can keep the whole buffer that it was read into.
        permit.resize(permit.bytes().max(reply.len() as u64));
        self.session.peer.replies.queue_for_grant();
        let mut pieces = Pieces::from_iter(reply.into_parts());
        let written = async {
            self.socket.write_all_buf(&mut pieces).await?;
            self.socket.flush().await
        };
        timeout(patience, written).await.map_err(io::Error::from)??;
        self.socket.reset_idle_timeout();
        self.unanswered = later;
        Ok(())
    }
}
