//! What happens to every request before and after its handler.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::response::{IntoResponse, Response};
use http::header::{
    CACHE_CONTROL, CONNECTION, CONTENT_SECURITY_POLICY, REFERRER_POLICY, USER_AGENT,
    WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tower::ServiceExt;

use super::origin;
use super::reply::{Failure, Prepaid};
use crate::net::{Authenticator, Peer, Shared};
use tidelog_broker::meters::{Listener, Work};

/// The console's own files may run, and nothing else may, whatever a record holds.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

/// What all connections share.
pub struct Site {
    pub shared: Shared,
    pub routes: Router,
    pub sockets: Arc<Semaphore>,
    /// Requests that look at every partition and group take turns.
    pub surveys: Arc<Semaphore>,
    /// Readers of records share a few threads.
    pub reads: Arc<Semaphore>,
    /// A filter can take long over one large record, so readers with one have threads of their own.
    pub filtered_reads: Arc<Semaphore>,
}

/// One connection.
pub struct Front {
    pub site: Arc<Site>,
    pub authenticator: Authenticator,
    pub peer: Arc<Peer>,
    /// Whether some of the present request's body is unread, so that no other request can follow it.
    pub has_unread_body: AtomicBool,
}

impl Front {
    pub async fn answer(self: Arc<Self>, mut request: Request<Incoming>) -> Response {
        let (shared, began, work) = (&self.site.shared, Instant::now(), work_of(&request));
        let is_browser = request
            .headers()
            .get(USER_AGENT)
            .is_some_and(|it| it.as_bytes().starts_with(b"Mozilla/"));
        self.has_unread_body.store(!request.body().is_end_stream(), Relaxed);
        let mut response = match origin::check(
            request.headers(),
            shared.settings(),
            shared.access_control.is_open(),
        ) {
            Err(why) => Failure::from(why).into_response(),
            Ok(()) => {
                // A peer that does not read its replies gets no more until they are covered.
                drop(self.peer.replies.acquire(0).await);
                request.extensions_mut().insert(self.clone());
                let Ok(response) = self.site.routes.clone().oneshot(request).await;
                response
            }
        };
        work.into_iter().for_each(|work| shared.time(Listener::Http, work, began));
        self.finish_head(&mut response, is_browser);
        // A stranger gets only short errors, and files that are in memory anyway.
        if self.peer.status.needs_login() || response.extensions().get::<Prepaid>().is_some() {
            response
        } else {
            response.map(|body| self.charge(body))
        }
    }

    fn finish_head(&self, response: &mut Response, is_browser: bool) {
        let is_unauthenticated = response.status() == StatusCode::UNAUTHORIZED;
        let is_last = self.peer.status.needs_login() || self.has_unread_body.load(Relaxed);
        // A browser would cover the console's login with a dialogue of its own.
        let challenge =
            if is_browser { "Bearer" } else { r#"Basic realm="tidelog", charset="UTF-8""# };
        for (name, value, is_due) in [
            (CONTENT_SECURITY_POLICY, POLICY, true),
            (X_CONTENT_TYPE_OPTIONS, "nosniff", true),
            (REFERRER_POLICY, "same-origin", true),
            (CACHE_CONTROL, "no-store", true),
            (WWW_AUTHENTICATE, challenge, is_unauthenticated),
            (CONNECTION, "close", is_last),
        ] {
            if is_due {
                response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
            }
        }
    }

    /// Keeps each part charged until the socket has taken it.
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
