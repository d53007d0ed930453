//! The console's login. A browser cannot put a header on an event stream, so it gets a cookie.

use axum::response::{IntoResponse, Response};
use http::HeaderMap;
use http::header::{COOKIE, SET_COOKIE};
use serde::Deserialize;
use serde_json::{Value, json};
use tidelog_protocol::{ErrorKind, Result};

use super::front::Front;
use super::reply::{Reply, done, invalid, json};
use super::request::{Caller, Json, Visit};
use tidelog_broker::access::{Access, Credentials, SESSION_LIFETIME};
use tidelog_broker::meters::Listener;

const NAME: &str = "tidelog_session";
const EXPECTED_USER: &str = "tidelog-expected-user";

pub fn cookie_in(headers: &HeaderMap) -> Option<&str> {
    let all = headers.get_all(COOKIE).into_iter().filter_map(|it| it.to_str().ok());
    all.flat_map(|it| it.split(';')).find_map(|it| it.trim().strip_prefix(NAME)?.strip_prefix('='))
}

/// Refuses a request that says it is for another user than the one who is logged in.
///
/// A browser's tabs share one cookie, so a login in one tab changes who the others act as. The
/// header holds the name that a tab shows, escaped as in a query, or nothing if it shows none.
pub fn check_expected_user(headers: &HeaderMap, broker: &Access) -> Result<()> {
    let Some(header) = headers.get(EXPECTED_USER) else { return Ok(()) };
    let expected = form_urlencoded::parse(header.as_bytes()).next().unwrap_or_default().0;
    if expected == broker.user_name().unwrap_or_default() {
        return Ok(());
    }
    Err(ErrorKind::Unauthenticated.because("another user has logged in, so nothing was done"))
}

/// Without a path, it goes only to the API, wherever a proxy has put that.
fn with_cookie(front: &Front, cookie: &str, seconds: u64, response: Response) -> Response {
    let secure = if front.site.shared.uses_tls(Listener::Http) { "; Secure" } else { "" };
    let header = format!("{NAME}={cookie}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}");
    ([(SET_COOKIE, header)], response).into_response()
}

fn describe(broker: &Access) -> Response {
    json(json!({ "user": broker.user_name(), "admin": broker.is_admin() }))
}

pub async fn show(caller: Caller) -> Response {
    describe(&caller.broker)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Login {
    user: String,
    password: String,
}

pub async fn begin(Visit(front): Visit, Json(body): Json<Value>) -> Reply {
    // The parser's own words could repeat the password.
    let Login { user, password } = serde_json::from_value(body)
        .map_err(|_| invalid("a login has a `user` and a `password`, both strings"))?;
    let broker = front.greeting.stranger.log_in(Credentials::Password { user, password }).await?;
    let broker = front.greeting.admit(broker)?;
    Ok(match broker.begin_session() {
        Some(cookie) => with_cookie(&front, &cookie, SESSION_LIFETIME.as_secs(), describe(&broker)),
        None => describe(&broker),
    })
}

pub async fn end(Visit(front): Visit, headers: HeaderMap) -> Response {
    cookie_in(&headers).iter().for_each(|cookie| front.greeting.stranger.end_session(cookie));
    with_cookie(&front, "", 0, done(()))
}
