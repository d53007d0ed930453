//! The peer port: it accepts the connections of nodes that know the secret, and answers their requests.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tidelog_broker::cluster::decode;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::frames::{Envelope, Frame, FrameReader, MAX_QUEUED, write_frames};
use crate::net::buffered;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
/// How many connections may be waiting to prove that they know the secret. More are closed at once.
const MAX_HANDSHAKES: usize = 256;
/// With this many of its requests unanswered, a connection is no longer read.
const MAX_UNANSWERED: usize = 1 << 17;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub type Handler = Arc<dyn Fn(Envelope, Bytes) -> BoxFuture<'static, Bytes> + Send + Sync>;

/// Serves until the future is dropped.
pub async fn serve(socket: Arc<TcpListener>, tls: TlsAcceptor, handler: Handler) {
    let (mut connections, handshakes) = (JoinSet::new(), Arc::new(Semaphore::new(MAX_HANDSHAKES)));
    loop {
        tokio::select! {
            accepted = socket.accept() => match (accepted, handshakes.clone().try_acquire_owned()) {
                (Ok((stream, _)), Ok(permit)) => drop(connections.spawn(answer(stream, permit, tls.clone(), handler.clone()))),
                (Ok(_), Err(_)) => {}
                (Err(_), _) => sleep(PAUSE_AFTER_ERROR).await,
            },
            Some(ended) = connections.join_next() => tracing::debug!(?ended, "a peer's connection ended"),
        }
    }
}

async fn answer(
    stream: TcpStream,
    handshake: OwnedSemaphorePermit,
    tls: TlsAcceptor,
    handler: Handler,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let stream = timeout(HANDSHAKE_TIMEOUT, tls.accept(buffered(stream))).await??;
    let (reader, writer) = tokio::io::split(stream);
    drop(handshake);
    let (replies, mut to_send) = mpsc::channel(MAX_QUEUED);
    let read = async {
        let (mut frames, room) =
            (FrameReader::new(reader), Arc::new(Semaphore::new(MAX_UNANSWERED)));
        loop {
            let permit = room.clone().acquire_owned().await;
            let Frame { id, envelope, body } = frames.next().await?;
            let (reply, replies) =
                (handler(decode(&envelope).map_err(io::Error::other)?, body), replies.clone());
            tokio::spawn(async move {
                // This fails only if the connection has ended.
                let _ = replies.send(Frame { id, envelope: Bytes::new(), body: reply.await }).await;
                drop(permit);
            });
        }
    };
    tokio::select! {
        outcome = write_frames(writer, None, &mut to_send, |frame| frame) => outcome,
        outcome = read => outcome,
    }
}
