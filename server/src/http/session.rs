//! The console's login. A browser cannot put a header on an event stream, so it gets a cookie.

use axum::Extension;
use axum::response::{IntoResponse, Response};
use http::HeaderMap;
use http::header::SET_COOKIE;
use serde::Deserialize;
use serde_json::{Value, json};
use tidelog_broker::access::{Access, Credentials, SESSION_LIFETIME};
use tidelog_broker::meters::Listener;

use super::connection::HttpConnection;
use super::reply::{Reply, done, invalid, json};
use super::request::{Anonymous, Caller, Json, SESSION_COOKIE, session_cookie};

/// The cookie has no `Path`, so a browser sends it only to the API, wherever a proxy has put that.
fn with_cookie(
    connection: &HttpConnection,
    cookie: &str,
    seconds: u64,
    response: Response,
) -> Response {
    let secure = if connection.listener.shared.uses_tls(Listener::Http) { "; Secure" } else { "" };
    let header =
        format!("{SESSION_COOKIE}={cookie}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}");
    ([(SET_COOKIE, header)], response).into_response()
}

fn describe(access: &Access) -> Response {
    json(json!({ "user": access.user_name(), "admin": access.is_admin() }))
}

pub async fn show(caller: Caller) -> Response {
    describe(&caller.access)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Login {
    user: String,
    password: String,
}

pub async fn begin(Extension(connection): Anonymous, Json(body): Json<Value>) -> Reply {
    // The parser's own message could repeat the password.
    let Login { user, password } = serde_json::from_value(body)
        .map_err(|_| invalid("a login has a `user` and a `password`, both strings"))?;
    let anonymous = &connection.authenticator.anonymous;
    // A node that is cut off may not know of a new user or password, so it judges none.
    anonymous.check_login().or_else(|_| anonymous.check_in_touch())?;
    let access = anonymous.log_in(Credentials::Password { user, password }).await?;
    let access = connection.authenticator.admit(access)?;
    Ok(match access.begin_session() {
        Some(cookie) => {
            with_cookie(&connection, &cookie, SESSION_LIFETIME.as_secs(), describe(&access))
        }
        None => describe(&access),
    })
}

pub async fn end(Extension(connection): Anonymous, headers: HeaderMap) -> Response {
    if let Some(cookie) = session_cookie(&headers) {
        connection.authenticator.anonymous.end_session(cookie);
    }
    with_cookie(&connection, "", 0, done(()))
}
