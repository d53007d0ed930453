//! This node's connections to the others: one for each address and lane, made when it is first needed.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tidelog_broker::cluster::{Call, Lane, Message, NodeId, Platform, SendError, decode, encode};
use tidelog_broker::threads;
use tidelog_protocol::Result;
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::frames::{Envelope, Frame, FrameReader, MAX_QUEUED, write_frames};
use crate::net::buffered;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A peer that cannot be used is named in the log at most this often.
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

type Stream = TlsStream<BufReader<TcpStream>>;
type Reply = oneshot::Sender<Result<Bytes, SendError>>;

struct Request {
    envelope: Bytes,
    body: Bytes,
    reply: Reply,
}

pub struct Connections {
    tls: TlsConnector,
    runtime: Handle,
    queues: Mutex<BTreeMap<(String, Lane), mpsc::Sender<Request>>>,
    /// Cancelled when the node has stopped.
    pub closed: CancellationToken,
}

impl Connections {
    pub fn new(tls: TlsConnector) -> Arc<Connections> {
        let (queues, closed) = Default::default();
        Arc::new(Connections { tls, runtime: Handle::current(), queues, closed })
    }

    fn send(
        &self,
        address: &str,
        to: Option<(Uuid, NodeId)>,
        lane: Lane,
        message: Message,
    ) -> BoxFuture<'static, Result<Bytes, SendError>> {
        let (Message { name, version, body }, (reply, answer)) = (message, oneshot::channel());
        let request =
            Request { envelope: encode(&Envelope { to, lane, name, version }), body, reply };
        let mut queues = self.queues.lock();
        let queue = queues.entry((address.to_owned(), lane)).or_insert_with(|| {
            let (queue, requests) = mpsc::channel(MAX_QUEUED);
            let serve = keep_connected(self.tls.clone(), address.to_owned(), requests);
            self.runtime.spawn(self.closed.clone().run_until_cancelled_owned(serve));
            queue
        });
        match queue.try_send(request) {
            Ok(()) => answer.map(|answer| answer.unwrap_or(Err(SendError::Lost))).boxed(),
            Err(_) => std::future::ready(Err(SendError::NotSent)).boxed(),
        }
    }

    /// Makes a call on behalf of the node itself. It must be polled by tokio.
    pub async fn call<C: Call>(
        &self,
        address: &str,
        to: Option<(Uuid, NodeId)>,
        call: &C,
    ) -> Result<C::Reply> {
        let reply =
            timeout(C::TIMEOUT, self.send(address, to, C::LANE, Message::of(call, 0))).await;
        let reply = reply.unwrap_or(Err(SendError::Lost));
        decode(
            &reply.map_err(|it| it.explain(&format!("the node at {address}"), C::IS_REPEATABLE))?,
        )?
    }
}

/// The real network and timers, for the broker of one cluster.
pub struct RealPlatform {
    pub connections: Arc<Connections>,
    pub cluster: Uuid,
}

impl Platform for RealPlatform {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        let Connections { runtime, closed, .. } = &*self.connections;
        runtime.spawn(threads::run_in_background(closed.clone().run_until_cancelled_owned(task)));
    }

    fn sleep(&self, time: Duration) -> BoxFuture<'static, ()> {
        let _in_runtime = self.connections.runtime.enter();
        let (sleep, closed) = (tokio::time::sleep(time), self.connections.closed.clone());
        // A timer that is polled after its runtime has shut down would panic.
        async move {
            tokio::select! {
                biased;
                () = closed.cancelled() => std::future::pending().await,
                () = sleep => {}
            }
        }
        .boxed()
    }

    fn send(
        &self,
        to: NodeId,
        address: &str,
        lane: Lane,
        message: Message,
    ) -> BoxFuture<'static, Result<Bytes, SendError>> {
        self.connections.send(address, Some((self.cluster, to)), lane, message)
    }
}

async fn keep_connected(tls: TlsConnector, address: String, mut requests: mpsc::Receiver<Request>) {
    let mut warned_at: Option<Instant> = None;
    while let Some(first) = requests.recv().await {
        let connected = timeout(CONNECT_TIMEOUT, connect(&tls, &address)).await;
        let error = match connected.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(stream) => {
                let error = exchange(stream, first, &mut requests).await.err();
                tracing::debug!(
                    address,
                    error = error.map(tracing::field::display),
                    "a peer connection ended"
                );
                continue;
            }
            Err(error) => error,
        };
        let is_refused = error.kind() == io::ErrorKind::ConnectionRefused;
        if !is_refused && warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            warned_at = Some(Instant::now());
            match super::tls::is_other_secret(&error) {
                true => tracing::error!(
                    "the node at {address} has another cluster secret than this one"
                ),
                false => tracing::warn!(%error, "cannot connect to the node at {address}"),
            }
        }
        let failure = if is_refused { SendError::Refused } else { SendError::NotSent };
        for request in std::iter::once(first).chain(std::iter::from_fn(|| requests.try_recv().ok()))
        {
            drop(request.reply.send(Err(failure)));
        }
    }
}

async fn connect(tls: &TlsConnector, address: &str) -> io::Result<Stream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let name = ServerName::from(stream.peer_addr()?.ip());
    tls.connect(name, buffered(stream)).await
}

/// Sends requests and hands out their replies until the connection breaks. Those still unanswered are lost.
async fn exchange(
    stream: Stream,
    first: Request,
    requests: &mut mpsc::Receiver<Request>,
) -> io::Result<()> {
    let (reader, writer) = tokio::io::split(stream);
    let (unanswered, mut id) = (Mutex::new(HashMap::<u64, Reply>::new()), 0_u64);
    let write = write_frames(writer, Some(first), requests, |Request { envelope, body, reply }| {
        let mut unanswered = unanswered.lock();
        id += 1;
        // Callers that have given up are forgotten, in case the peer never answers.
        if id.is_multiple_of(MAX_QUEUED as u64) {
            unanswered.retain(|_, reply| !reply.is_closed());
        }
        unanswered.insert(id, reply);
        Frame { id, envelope, body }
    });
    let read = async {
        let mut frames = FrameReader::new(reader);
        loop {
            let Frame { id, body, .. } = frames.next().await?;
            unanswered.lock().remove(&id).map(|reply| reply.send(Ok(body)));
        }
    };
    tokio::select! {
        outcome = write => outcome,
        outcome = read => outcome,
    }
}
