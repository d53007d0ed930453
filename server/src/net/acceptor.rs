//! Accepting connections, up to a limit, and seeing them through TLS. One that then fails to log in
//! to a broker that has users is closed.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::connection::Stream;
use super::{Connection, Greeting, Patience, Peer, Shared, WARNING_INTERVAL, tls};
use tidelog_broker::access::Origin;
use tidelog_broker::meters::{Listener, Meters};

/// Accepting fails again at once while, say, the process is out of descriptors.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// TLS would otherwise ask the system for 4 KiB at a time.
const TLS_READ_BYTES: usize = 32 << 10;
/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 0x16;
const USE_HTTPS: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\r\nthis port uses TLS; use https://\n";

/// A connection's place among those that are allowed.
pub(super) struct Place {
    _permit: OwnedSemaphorePermit,
    meters: Arc<Meters>,
    listener: Listener,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.meters.of(self.listener).closed.add(1);
    }
}

struct Acceptor {
    shared: Shared,
    listener: Listener,
    patience: Patience,
    warned: Mutex<Option<Instant>>,
}

impl Shared {
    pub fn uses_tls(&self, listener: Listener) -> bool {
        let settings = self.settings();
        self.certificates.is_some()
            && match listener {
                Listener::Grpc => settings.grpc.tls,
                Listener::Kafka => settings.kafka.tls,
                Listener::Http => settings.http.tls,
            }
    }

    /// Has `serve` take each connection until the broker stops, and returns those that are left.
    pub async fn accept<F: Future<Output = ()> + Send + 'static>(
        &self,
        socket: TcpListener,
        listener: Listener,
        patience: Patience,
        serve: impl FnOnce(Connection, Greeting) -> F + Clone + Send + 'static,
    ) -> JoinSet<()> {
        let acceptor = Arc::new(Acceptor {
            shared: self.clone(),
            listener,
            patience,
            warned: Mutex::default(),
        });
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                () = self.stop.cancelled() => return connections,
                accepted = acceptor.next(&socket) => {
                    connections.spawn(acceptor.clone().host(accepted, serve.clone()));
                }
                Some(_) = connections.join_next() => {}
            }
        }
    }
}

impl Acceptor {
    async fn next(&self, socket: &TcpListener) -> (TcpStream, SocketAddr, Place) {
        let (meters, listener) = (self.shared.guard.meters(), self.listener);
        loop {
            match (socket.accept().await, self.shared.places.clone().try_acquire_owned()) {
                (Ok((stream, address)), Ok(_permit)) => {
                    // Only a connection that is already dead can refuse this.
                    let _ = stream.set_nodelay(true);
                    meters.of(listener).opened.add(1);
                    return (stream, address, Place { _permit, meters: meters.clone(), listener });
                }
                (Ok((_, peer)), Err(_)) => {
                    meters.of(listener).refused.add(1);
                    let limit = self.shared.settings().limits.connections;
                    self.warn(format!("refused {peer}, because limits.connections is {limit}"));
                }
                (Err(error), _) => {
                    self.warn(format!("cannot accept a connection: {error}"));
                    sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    async fn host<F: Future<Output = ()>>(
        self: Arc<Self>,
        (stream, address, place): (TcpStream, SocketAddr, Place),
        serve: impl FnOnce(Connection, Greeting) -> F,
    ) {
        let (shared, listener) = (&self.shared, self.listener);
        let login_timeout = shared.settings().auth.login_timeout;
        let (stream, certified) =
            match shared.certificates.as_ref().filter(|_| shared.uses_tls(listener)) {
                None => (Stream::Plain(stream), None),
                Some(certificates) => {
                    let handshake = Box::pin(timeout(
                        login_timeout,
                        self.shake_hands(stream, certificates.acceptor(listener)),
                    ));
                    let Some(outcome) = shared.stop.run_until_cancelled(handshake).await else {
                        return;
                    };
                    match outcome.unwrap_or_else(|late| Err(late.into())) {
                        Ok(secured) => secured,
                        // It only looked whether the port is open.
                        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return,
                        Err(error) => {
                            shared.meters().of(listener).failed_handshakes.add(1);
                            return self
                                .warn(format!("the TLS handshake with {address} failed: {error}"));
                        }
                    }
                }
            };
        let peer = Peer::new(&shared.pools, address, !shared.guard.is_open());
        let greeting = Greeting::new(
            shared.guard.stranger(Origin { listener, address }),
            certified,
            peer.clone(),
        );
        let overstayed = async {
            sleep(login_timeout).await;
            if !peer.status.needs_login() {
                std::future::pending().await
            }
        };
        tokio::select! {
            () = serve(Connection::new(stream, peer.clone(), place, self.patience), greeting) => {}
            () = overstayed => tracing::debug!(peer = %address, "closed a connection that did not log in"),
        }
    }

    /// Also tells which user the client's certificate names.
    async fn shake_hands(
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
        let stream = acceptor.accept(BufReader::with_capacity(TLS_READ_BYTES, stream)).await?;
        let user =
            stream.get_ref().1.peer_certificates().and_then(|chain| tls::user_in(chain.first()?));
        Ok((Stream::Tls(Box::new(stream)), user))
    }

    fn warn(&self, message: String) {
        let mut warned = self.warned.lock();
        if warned.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            *warned = Some(Instant::now());
            tracing::warn!(listener = self.listener.as_str(), "{message}");
        }
    }
}
