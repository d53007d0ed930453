//! Serves one client's connection. Requests take effect in order, and are answered in order.
//!
//! Produce requests are pipelined: each is appended without waiting for the commits of earlier ones.
//! Any other request waits until all earlier ones are answered, and delays all later ones, as in Kafka.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use kafka_protocol::messages::ApiKey;
use tidelog_broker::access::Direction;
use tidelog_proto::framing::Pieces;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout};

use super::api::table::handler_of;
use super::api::{versions_refusal, write_all};
use super::call::{Call, Endpoint, Session};
use super::dispatch::{Answer, Incoming, Reply};
use super::error::Fatal;
use super::frame::{Frames, MIN_REQUEST_BYTES};
use super::sasl::Login;
use crate::net::{Authenticator, Connection, Packet};

/// With this many produce requests unanswered, no more are read.
const MAX_UNANSWERED: usize = 1024;
/// The largest request of a peer that has not logged in.
const MAX_ANONYMOUS_BYTES: usize = 8 << 10;
/// How long a node that is cut off from its cluster goes on answering a connection.
const CUT_OFF_PATIENCE: Duration = Duration::from_secs(5);

struct KafkaConnection {
    socket: Connection,
    session: Arc<Session>,
    frames: Frames,
    unanswered: FuturesOrdered<Reply>,
    /// When this connection first found the node cut off, if it still is.
    cut_off_since: Option<Instant>,
}

pub async fn serve(endpoint: Arc<Endpoint>, socket: Connection, authenticator: Authenticator) {
    let login = Login::new(authenticator).await;
    let session = Session::new(endpoint, &socket, login);
    let (peer, max_bytes) = (socket.peer.status.address, session.settings().limits.request_bytes);
    let frames = Frames::new(&socket.peer.requests, max_bytes as usize);
    let mut connection = KafkaConnection {
        socket,
        session,
        frames,
        unanswered: FuturesOrdered::new(),
        cut_off_since: None,
    };
    match connection.run().await.and(connection.drain().await) {
        Ok(()) => {}
        Err(Fatal::Io(error)) => tracing::debug!(%peer, %error, "a Kafka connection broke"),
        Err(Fatal::Protocol(why)) => tracing::warn!(%peer, "closed a Kafka connection: {why}"),
    }
}

async fn answer(request: Incoming) -> Result<Packet, Fatal> {
    let handler = handler_of(request.key)?;
    if handler.key == ApiKey::ApiVersions && !handler.versions.contains(&request.call.version) {
        return versions_refusal().encode(&Call { version: 0, ..request.call });
    }
    handler.answer(request).await
}

async fn read(socket: &mut Connection, frames: &mut Frames) -> io::Result<usize> {
    poll_fn(|context| socket.peer.requests.poll_granted(context, || false)).await;
    let lookahead = socket.peer.lookahead();
    socket.read_buf(&mut frames.read_buffer(lookahead)).await
}

/// Waits for the reply to the oldest produce request. During this wait the broker is the slow side, so
/// the peer is not closed for the memory that it holds.
async fn next_reply(
    session: &Session,
    unanswered: &mut FuturesOrdered<Reply>,
) -> Option<Result<Packet, Fatal>> {
    let _busy = session.peer.busy();
    unanswered.next().await
}

impl KafkaConnection {
    async fn run(&mut self) -> Result<(), Fatal> {
        loop {
            self.handle_requests().await?;
            self.check_in_touch()?;
            if self.session.peer.status.needs_login()
                && self.frames.announced() > MAX_ANONYMOUS_BYTES
            {
                return Err(Fatal::Protocol("it began a large request without logging in".into()));
            }
            tokio::select! {
                biased;
                () = self.session.stop.cancelled() => return Ok(()),
                Some(reply) = next_reply(&self.session, &mut self.unanswered) => self.send(reply).await?,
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

    /// Handles every request that has arrived whole. Consecutive produce requests go together.
    async fn handle_requests(&mut self) -> Result<(), Fatal> {
        let mut produces = Vec::new();
        loop {
            if self.session.login.expects_bare_message() {
                let Some((message, _permit)) = self.frames.next(0)? else { return Ok(()) };
                self.answer_bare(&message).await?;
                continue;
            }
            let frame = self.frames.next(MIN_REQUEST_BYTES);
            let next = frame
                .and_then(|frame| frame.map(|it| Incoming::new(&self.session, it)).transpose());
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
                    self.check_in_touch()?;
                    self.send(reply).await?;
                    self.session.login.check()?;
                }
            }
        }
    }

    /// Closes the connection of a node that is cut off from its cluster, so that the client asks another.
    ///
    /// If there are users, that happens at once, and before a reply is sent. Such a node can check no login
    /// or right, and clients give up for good when one is refused. Otherwise it happens after a while: the
    /// node has been replaced as a leader, but nothing in its replies makes a client look for a new one.
    fn check_in_touch(&mut self) -> Result<(), Fatal> {
        let control = &self.session.access_control;
        if !control.cluster().is_some_and(|it| it.is_cut_off) {
            self.cut_off_since = None;
            return Ok(());
        }
        let since = self.cut_off_since.get_or_insert_with(Instant::now);
        match control.is_open() && since.elapsed() < CUT_OFF_PATIENCE {
            true => Ok(()),
            false => Err(Fatal::Protocol(
                "this node has lost touch with the majority of its cluster".into(),
            )),
        }
    }

    /// Takes one step of a login that began with SaslHandshake 0.
    async fn answer_bare(&mut self, message: &[u8]) -> Result<(), Fatal> {
        let outcome = self.session.login.step(message).await;
        self.session.login.check()?;
        let reply = outcome.unwrap_or_default();
        let frame = [&(reply.len() as u32).to_be_bytes()[..], reply.as_bytes()].concat();
        self.send(Ok(Packet::from(Bytes::from(frame)))).await
    }

    /// Appends the batches of `requests`, up to the first request that is malformed.
    async fn produce(&mut self, requests: Vec<Incoming>) -> Result<(), Fatal> {
        let access = &requests[0].call.access;
        if !access.debt(Direction::Produce).is_zero() {
            // The replies tell the client how long to hold off.
            self.drain().await?;
            self.session.stop.run_until_cancelled(access.pace(Direction::Produce)).await;
            self.socket.reset_idle_timeout();
        }
        let (handler, peer) = (handler_of(requests[0].key)?, self.session.peer.clone());
        let (mut validated, mut bytes) = (Vec::with_capacity(requests.len()), 0);
        let outcome =
            requests.into_iter().try_for_each(|Incoming { call, body, permit, .. }| {
                let request = handler.validate(call.version, body)?;
                bytes += request.decoded_bytes;
                validated.push((call, request, permit));
                Ok(())
            });
        let mut decoded = peer.decoded.charge(0);
        if !decoded.try_grow(bytes) {
            // The unsent replies hold memory of the same pool, so waiting first could deadlock.
            self.drain().await?;
            decoded = peer.acquire_decoded(bytes).await;
        }
        write_all(&self.session, validated, decoded, &mut self.unanswered).await.and(outcome)
    }

    /// Sends the replies to all produce requests that are still unanswered.
    async fn drain(&mut self) -> Result<(), Fatal> {
        while let Some(reply) = next_reply(&self.session, &mut self.unanswered).await {
            self.send(reply).await?;
        }
        Ok(())
    }

    /// Writes a reply. If that fails, the later replies are dropped, since they would be out of order.
    async fn send(&mut self, reply: Result<Packet, Fatal>) -> Result<(), Fatal> {
        let later = std::mem::take(&mut self.unanswered);
        let idle_timeout = self.session.settings().kafka.idle_timeout;
        let (reply, mut permit) = (reply?, self.session.reply.lock().split(u64::MAX));
        // A small part of a fetch can keep the whole buffer that it was read into.
        permit.resize(permit.bytes().max(reply.len() as u64));
        self.session.peer.replies.queue_for_grant();
        let mut pieces = Pieces::from_iter(reply.into_parts());
        let written = async {
            self.socket.write_all_buf(&mut pieces).await?;
            self.socket.flush().await
        };
        timeout(idle_timeout, written).await.map_err(io::Error::from)??;
        self.socket.reset_idle_timeout();
        self.unanswered = later;
        Ok(())
    }
}
