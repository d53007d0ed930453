//! Serves one HTTP connection. Before a request's handler runs, its `Origin` and `Host` are checked.
//! Afterwards the response gets the security headers, and its body is charged to the connection.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use http::header::{
    CACHE_CONTROL, CONNECTION, CONTENT_SECURITY_POLICY, REFERRER_POLICY, USER_AGENT,
    WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tidelog_broker::meters::{Listener, Work};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tower::ServiceExt;

use super::origin;
use super::reply::{Failure, Prepaid};
use crate::net::{Authenticator, Connection, Peer, Shared};

/// The most that a connection buffers each way, and so the longest head of a request.
const BUFFER_BYTES: usize = 32 << 10;
/// The console's own files may run, and nothing else may, whatever a record holds.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

/// The state that all HTTP connections share.
pub struct ListenerState {
    pub shared: Shared,
    pub routes: Router,
    /// One permit for each WebSocket that may be open.
    pub sockets: Arc<Semaphore>,
    /// Readers of records share a few threads.
    pub reads: Arc<Semaphore>,
    /// A filter can take long over one large record, so readers with one have threads of their own.
    pub filtered_reads: Arc<Semaphore>,
}

pub struct HttpConnection {
    pub listener: Arc<ListenerState>,
    pub authenticator: Authenticator,
    pub peer: Arc<Peer>,
    /// The address at which the client has reached this broker.
    pub local_ip: IpAddr,
    /// Whether part of the current request's body is unread. No other request can then follow.
    pub has_unread_body: AtomicBool,
}

/// Serves one connection until it ends, or until the broker stops and its request is answered.
pub async fn serve(listener: Arc<ListenerState>, socket: Connection, authenticator: Authenticator) {
    let (peer, stop) = (socket.peer.clone(), listener.shared.stop.clone());
    let idle_timeout = listener.shared.settings().http.idle_timeout;
    let connection = Arc::new(HttpConnection {
        listener,
        authenticator,
        peer: peer.clone(),
        local_ip: socket.local_address.ip(),
        has_unread_body: false.into(),
    });
    let service = service_fn(move |request| {
        connection.clone().answer(request).map(Ok::<_, Infallible>).boxed()
    });
    let serving = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(idle_timeout)
        .max_buf_size(BUFFER_BYTES)
        // Otherwise a reply is copied, and its memory is no longer charged.
        .writev(true)
        .serve_connection(TokioIo::new(socket), service)
        .with_upgrades();
    let mut serving = std::pin::pin!(serving);
    let outcome = match stop.run_until_cancelled(serving.as_mut()).await {
        Some(outcome) => outcome,
        None => {
            serving.as_mut().graceful_shutdown();
            serving.await
        }
    };
    if let Err(error) = outcome {
        tracing::debug!(peer = %peer.status.address, %error, "an HTTP connection broke");
    }
}

impl HttpConnection {
    async fn answer(self: Arc<Self>, mut request: Request<Incoming>) -> Response {
        let (shared, began, work) = (&self.listener.shared, Instant::now(), work_of(&request));
        let is_browser = request
            .headers()
            .get(USER_AGENT)
            .is_some_and(|it| it.as_bytes().starts_with(b"Mozilla/"));
        self.has_unread_body.store(!request.body().is_end_stream(), Relaxed);
        let is_open = shared.access_control.is_open();
        let mut response = match origin::check(request.headers(), shared.settings(), is_open) {
            Err(why) => Failure::from(why).into_response(),
            Ok(()) => {
                // A peer that does not read its replies gets no more until their memory is granted.
                drop(self.peer.replies.acquire(0).await);
                request.extensions_mut().insert(self.clone());
                let Ok(response) = self.listener.routes.clone().oneshot(request).await;
                response
            }
        };
        work.into_iter().for_each(|work| shared.time(Listener::Http, work, began));
        self.add_headers(&mut response, is_browser);
        // An anonymous peer gets only short errors, and files that are in memory anyway.
        if self.peer.status.needs_login() || response.extensions().get::<Prepaid>().is_some() {
            response
        } else {
            response.map(|body| self.charge(body))
        }
    }

    fn add_headers(&self, response: &mut Response, is_browser: bool) {
        let is_unauthenticated = response.status() == StatusCode::UNAUTHORIZED;
        let is_last = self.peer.status.needs_login() || self.has_unread_body.load(Relaxed);
        // A browser would cover the console's login with a dialogue of its own.
        let challenge =
            if is_browser { "Bearer" } else { r#"Basic realm="tidelog", charset="UTF-8""# };
        for (name, value, applies) in [
            (CONTENT_SECURITY_POLICY, POLICY, true),
            (X_CONTENT_TYPE_OPTIONS, "nosniff", true),
            (REFERRER_POLICY, "same-origin", true),
            (CACHE_CONTROL, "no-store", true),
            (WWW_AUTHENTICATE, challenge, is_unauthenticated),
            (CONNECTION, "close", is_last),
        ] {
            if applies {
                response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
            }
        }
    }

    /// Keeps each part of `body` charged until the socket has taken it.
    fn charge(&self, body: Body) -> Body {
        let memory = self.peer.replies.clone();
        Body::new(body.map_frame(move |frame| {
            frame.map_data(|data| {
                let permit = memory.charge(data.len() as u64);
                memory.queue_for_grant();
                permit.attach_to(data)
            })
        }))
    }
}

/// Only the API's requests are timed.
fn work_of<B>(request: &Request<B>) -> Option<Work> {
    let parts: Vec<_> = request.uri().path().strip_prefix("/v1/")?.splitn(3, '/').collect();
    match parts[..] {
        ["topics", _, "records"] if request.method() == Method::POST => Some(Work::Produce),
        ["topics", _, "records" | "latest"] => Some(Work::Fetch),
        ["topics", _, "events" | "socket"] => None,
        ["groups", ..] => Some(Work::Group),
        ["transactions", ..] => Some(Work::Transaction),
        _ => Some(Work::Admin),
    }
}
