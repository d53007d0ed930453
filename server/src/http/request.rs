//! The extractors that handlers take as arguments. When one fails, the error is sent as JSON.

use std::borrow::Cow;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Extension;
use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::response::Response;
use bytes::Bytes;
use http::HeaderMap;
use http::header::{AUTHORIZATION, COOKIE};
use http::request::Parts;
use http_body::Body as _;
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidelog_broker::access::Access;
use tidelog_broker::reader::ReadContext;
use tidelog_config::units::format_size;
use tidelog_protocol::{ErrorKind, Position, Result, Timestamp};
use tokio::time::timeout;

use super::connection::HttpConnection;
use super::reply::{Failure, Reply, invalid};
use crate::net::forwarding::{Task, on_coordinator};
use crate::net::{MemoryPermit, Shared};

/// The largest body, unless it holds records.
const MAX_JSON_BYTES: u64 = 256 << 10;
/// The largest body before a login, which needs only a name and a password.
const MAX_ANONYMOUS_BYTES: u64 = 8 << 10;
pub const SESSION_COOKIE: &str = "tidelog_session";
const EXPECTED_USER: &str = "tidelog-expected-user";

/// A request's connection, for a handler that needs no login.
pub type Anonymous = Extension<Arc<HttpConnection>>;

/// A client that has logged in, or any client if the broker has no users.
#[derive(Clone)]
pub struct Caller {
    pub access: Access,
    pub connection: Arc<HttpConnection>,
}

/// The one name in a path.
pub struct Name(pub String);
pub struct Query<T>(pub T);
/// A body parsed as JSON whatever its `Content-Type`, since `curl -d` sends a wrong one.
pub struct Json<T>(pub T);

impl Deref for Caller {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.connection.listener.shared
    }
}

impl Caller {
    /// Answers from a thread that may block.
    pub async fn call(
        &self,
        work: impl FnOnce(&Access) -> Result<Response> + Send + 'static,
    ) -> Reply {
        Ok(self.access.run(work).await?)
    }

    /// Like [`Caller::call_async`], for work that looks at every partition and group. Only one such
    /// request runs at a time.
    pub async fn survey<F>(&self, work: impl FnOnce(Access) -> F) -> Reply
    where
        F: Future<Output = Result<Response>> + Send + 'static,
    {
        Ok(self.connection.listener.shared.survey(work(self.access.clone())).await?)
    }

    /// Like [`Caller::call`], for work that waits for commits.
    pub async fn call_async<F>(&self, work: impl FnOnce(Access) -> F) -> Reply
    where
        F: Future<Output = Result<Response>> + Send + 'static,
    {
        Ok(self.access.run_async(work).await?)
    }

    /// Runs `task` on the node that has its coordinator.
    pub async fn on_coordinator<T: Task>(&self, task: T) -> Result<T::Reply> {
        on_coordinator(task, self, &self.access, &self.connection.peer).await
    }

    /// Charges a finished reply to the connection until the socket has taken it.
    pub fn charged(&self, reply: Vec<u8>) -> Bytes {
        self.connection.peer.replies.charge(0).attach_to_buffer(reply)
    }

    /// The context for reading records, on the few threads that HTTP's readers share.
    pub fn read_context(&self, has_filter: bool) -> ReadContext {
        let HttpConnection { listener, peer, .. } = &*self.connection;
        let threads =
            Some(if has_filter { &listener.filtered_reads } else { &listener.reads }.clone());
        let (access, memory) = (self.access.clone(), peer.replies.clone());
        ReadContext { access, memory, stop: self.stop.clone(), threads }
    }
}

fn connection_of(extensions: &http::Extensions) -> Arc<HttpConnection> {
    extensions.get::<Arc<HttpConnection>>().expect("it is added to every request").clone()
}

impl FromRequestParts<()> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(head: &mut Parts, (): &()) -> Result<Caller, Failure> {
        let connection = connection_of(&head.extensions);
        let (authenticator, authorization) =
            (&connection.authenticator, head.headers.get(AUTHORIZATION));
        let access = match session_cookie(&head.headers).filter(|_| authorization.is_none()) {
            Some(cookie) => authenticator.admit(authenticator.anonymous.resume_session(cookie)?)?,
            None => authenticator.identify(authorization.map(|it| it.as_bytes())).await?,
        };
        connection.peer.status.note_whole_request();
        check_expected_user(&head.headers, &access)?;
        Ok(Caller { access, connection })
    }
}

pub fn session_cookie(headers: &HeaderMap) -> Option<&str> {
    let all = headers.get_all(COOKIE).into_iter().filter_map(|it| it.to_str().ok());
    all.flat_map(|it| it.split(';'))
        .find_map(|it| it.trim().strip_prefix(SESSION_COOKIE)?.strip_prefix('='))
}

/// Refuses a request that says it is for another user than the one who is logged in.
///
/// A browser's tabs share one cookie, so a login in one tab changes who the others act as. The
/// header holds the name that a tab shows, escaped as in a query, or nothing if it shows none.
fn check_expected_user(headers: &HeaderMap, access: &Access) -> Result<()> {
    let Some(header) = headers.get(EXPECTED_USER) else { return Ok(()) };
    let expected = form_urlencoded::parse(header.as_bytes()).next().unwrap_or_default().0;
    if expected == access.user_name().unwrap_or_default() {
        return Ok(());
    }
    Err(ErrorKind::Unauthenticated.because("another user has logged in, so nothing was done"))
}

impl FromRequestParts<()> for Name {
    type Rejection = Failure;

    async fn from_request_parts(head: &mut Parts, (): &()) -> Result<Name, Failure> {
        let name = Path::from_request_parts(head, &()).await;
        Ok(Name(name.map_err(|_| invalid("the path is not UTF-8"))?.0))
    }
}

impl<T: DeserializeOwned> FromRequestParts<()> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(head: &mut Parts, (): &()) -> Result<Query<T>, Failure> {
        let query = head.uri.query().unwrap_or_default();
        let fields = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
        let parsed = serde_path_to_error::deserialize(fields);
        Ok(Query(parsed.map_err(|why| invalid(format!("the query cannot be used: {why}")))?))
    }
}

impl<T: DeserializeOwned> FromRequest<()> for Json<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, (): &()) -> Result<Json<T>, Failure> {
        let connection = connection_of(request.extensions());
        let limit =
            if connection.peer.status.needs_login() { MAX_ANONYMOUS_BYTES } else { MAX_JSON_BYTES };
        let (bytes, _permit) =
            read_body(&connection, request.into_body(), limit, "this request").await?;
        let wrong = |why| invalid(format!("the body is not the JSON that is wanted: {why}"));
        Ok(Json(serde_json::from_str(&text_of(&bytes)?).map_err(wrong)?))
    }
}

/// Text as editors save it: UTF-8, or UTF-16 with its byte order mark.
pub fn text_of(bytes: &[u8]) -> Result<Cow<'_, str>> {
    tidelog_config::text_in(bytes).ok_or_else(|| invalid("the body is not UTF-8, or whole UTF-16"))
}

/// Reads a body, and charges each part before keeping it. `limit_name` names the limit in an error.
pub async fn read_body(
    connection: &HttpConnection,
    mut body: Body,
    limit: u64,
    limit_name: &str,
) -> Result<(Vec<u8>, MemoryPermit)> {
    let check = |size: u64| match size <= limit {
        true => Ok(size),
        false => Err(ErrorKind::TooLarge { size, limit }.because(format!(
            "the body is too large: the most for {limit_name} is {}",
            format_size(limit)
        ))),
    };
    let (memory, idle_timeout) =
        (&connection.peer.requests, connection.listener.shared.settings().http.idle_timeout);
    let mut permit = memory.acquire(check(body.size_hint().lower())?).await;
    let mut bytes = Vec::with_capacity(permit.bytes() as usize);
    while let Some(frame) =
        timeout(idle_timeout, body.frame()).await.map_err(|_| invalid("the body stopped coming"))?
    {
        let Ok(data) = frame.map_err(|_| invalid("the body is cut short"))?.into_data() else {
            continue;
        };
        permit.resize(check((bytes.len() + data.len()) as u64)?.max(permit.bytes()));
        drop(memory.acquire(0).await);
        bytes.extend_from_slice(&data);
    }
    connection.has_unread_body.store(false, Relaxed);
    Ok((bytes, permit))
}

/// Which of a record's two times a position means.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Clock {
    Event,
    Append,
}

impl Clock {
    pub fn position(self) -> fn(Timestamp) -> Position {
        match self {
            Clock::Event => Position::EventTime,
            Clock::Append => Position::AppendTime,
        }
    }
}

/// A string's text without its quotes, or any other value as JSON.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn parse_field<T: FromStr<Err = String>>(name: &str, text: &str) -> Result<T> {
    text.parse().map_err(|why| invalid(format!("`{name}` cannot be used: {why}")))
}
