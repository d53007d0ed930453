//! Accepts a listener's connections, up to `limits.connections`, and performs the TLS handshake.
//! If the broker has users, a connection is closed unless it logs in within `auth.login_timeout`.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tidelog_broker::access::Origin;
use tidelog_broker::meters::Listener;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::connection::{ConnectionPermit, Stream};
use super::{Authenticator, Connection, Peer, Shared, tls};

/// A listener logs at most one warning in this time.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// Without a pause, the loop would spin while the process is out of descriptors.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 0x16;
const USE_HTTPS: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\r\nthis port uses TLS; use https://\n";

/// Speaks a listener's protocol on one connection.
type Serve = dyn Fn(Connection, Authenticator) -> BoxFuture<'static, ()> + Send + Sync;

struct Acceptor {
    shared: Shared,
    listener: Listener,
    serve: Box<Serve>,
    last_warning: Mutex<Option<Instant>>,
}

/// Runs `serve` for each connection until the broker stops. Returns those that are still open.
pub async fn accept(
    shared: Shared,
    listener: Listener,
    socket: TcpListener,
    serve: Box<Serve>,
) -> JoinSet<()> {
    let acceptor = Arc::new(Acceptor { shared, listener, serve, last_warning: Mutex::default() });
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = acceptor.shared.stop.cancelled() => return connections,
            (stream, address, permit) = acceptor.next(&socket) => {
                connections.spawn(acceptor.clone().run(stream, address, permit));
            }
            Some(_) = connections.join_next() => {}
        }
    }
}

impl Acceptor {
    async fn next(&self, socket: &TcpListener) -> (TcpStream, SocketAddr, ConnectionPermit) {
        loop {
            match socket.accept().await {
                Ok((stream, address)) => {
                    if let Some(permit) = ConnectionPermit::try_new(&self.shared, self.listener) {
                        // This fails only for a connection that is already dead.
                        let _ = stream.set_nodelay(true);
                        return (stream, address, permit);
                    }
                    self.shared.meters().of(self.listener).refused.add(1);
                    let limit = self.shared.settings().limits.connections;
                    self.warn(format!("refused {address}, because limits.connections is {limit}"));
                }
                Err(error) => {
                    self.warn(format!("cannot accept a connection: {error}"));
                    sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    /// Serves one connection until it ends, is closed by a memory pool, or fails to log in.
    async fn run(
        self: Arc<Self>,
        stream: TcpStream,
        address: SocketAddr,
        permit: ConnectionPermit,
    ) {
        let (shared, listener) = (&self.shared, self.listener);
        let login_timeout = shared.settings().auth.login_timeout;
        // This fails only if the peer has gone already.
        let Ok(local_address) = stream.local_addr() else { return };
        let certificates = shared.certificates.as_ref().filter(|_| shared.uses_tls(listener));
        let (stream, certificate_user) = match certificates {
            None => (Box::pin(stream) as Stream, None),
            Some(certificates) => {
                let handshake = self.handshake(stream, certificates.acceptor(listener));
                let handshake = Box::pin(async { timeout(login_timeout, handshake).await? });
                match shared.stop.run_until_cancelled(handshake).await {
                    None => return,
                    Some(Ok(secured)) => secured,
                    // The peer only checked that the port is open.
                    Some(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => return,
                    Some(Err(error)) => {
                        shared.meters().of(listener).failed_handshakes.add(1);
                        self.warn(format!("the TLS handshake with {address} failed: {error}"));
                        return;
                    }
                }
            }
        };
        let peer = Peer::new(&shared.pools, address, !shared.access_control.is_open());
        let anonymous = shared.access_control.stranger(Origin { listener, address });
        let authenticator = Authenticator::new(anonymous, certificate_user, peer.clone());
        let connection = Connection::new(stream, local_address, peer.clone(), permit, shared);
        let login_expired = async {
            sleep(login_timeout).await;
            if !peer.status.needs_login() {
                std::future::pending().await
            }
        };
        tokio::select! {
            () = (self.serve)(connection, authenticator) => {}
            () = peer.status.closed.cancelled() => {}
            () = login_expired => {
                tracing::debug!(peer = %address, "closed a connection that did not log in");
            }
        }
    }

    /// Returns the TLS stream, and the user whom the client's certificate names.
    async fn handshake(
        &self,
        mut stream: TcpStream,
        acceptor: TlsAcceptor,
    ) -> io::Result<(Stream, Option<String>)> {
        let mut first = [HANDSHAKE];
        stream.peek(&mut first).await?;
        if first != [HANDSHAKE] {
            if self.listener == Listener::Http {
                // Closing with the request unread would reset the connection, and lose the reply.
                let _ = stream.try_read(&mut [0; 2048]);
                stream.write_all(USE_HTTPS).await?;
            }
            return Err(io::Error::other("it spoke plain text, but this port uses TLS"));
        }
        let stream = acceptor.accept(tls::buffered(stream)).await?;
        let user =
            stream.get_ref().1.peer_certificates().and_then(|chain| tls::user_in(chain.first()?));
        Ok((Box::pin(stream), user))
    }

    fn warn(&self, message: String) {
        let mut last_warning = self.last_warning.lock();
        if last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            *last_warning = Some(Instant::now());
            tracing::warn!(listener = self.listener.as_str(), "{message}");
        }
    }
}
