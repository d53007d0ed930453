//! Every route. A handler needs a login if it takes a [`Caller`](super::request::Caller), which is its
//! only way to the broker.

use axum::Router;
use axum::routing::{delete, get, patch, post};
use http::StatusCode;

use super::reply::Failure;
use super::{
    accounts, console, events, fetch, groups, metrics, overview, produce, session, socket, topics,
    transactions,
};

pub fn all() -> Router {
    Router::new()
        .route("/", get(console::index))
        .route("/console/{*path}", get(console::file))
        .route("/healthz", get(overview::health))
        .route("/readyz", get(overview::readiness))
        .route("/metrics", get(metrics::scrape))
        .route("/v1/openapi.yaml", get(console::openapi))
        .route("/v1/session", get(session::show).post(session::begin).delete(session::end))
        .route("/v1/status", get(overview::status))
        .route("/v1/history", get(overview::history))
        .route("/v1/topics", get(topics::list).post(topics::create))
        .route(
            "/v1/topics/{topic}",
            get(topics::describe).patch(topics::alter).delete(topics::delete),
        )
        .route("/v1/topics/{topic}/trim", post(topics::trim))
        .route("/v1/topics/{topic}/compact", post(topics::compact))
        .route("/v1/topics/{topic}/records", get(fetch::page).post(produce::append))
        .route("/v1/topics/{topic}/events", get(events::follow))
        .route("/v1/topics/{topic}/socket", get(socket::connect))
        .route("/v1/groups", get(groups::list))
        .route("/v1/groups/{group}", get(groups::describe).delete(groups::delete))
        .route("/v1/groups/{group}/bookmarks", get(groups::bookmarks).post(groups::commit))
        .route("/v1/groups/{group}/seek", post(groups::seek))
        .route("/v1/transactions", get(transactions::list))
        .route("/v1/transactions/{id}", get(transactions::describe))
        .route("/v1/transactions/{id}/abort", post(transactions::abort))
        .route("/v1/users", get(accounts::users).post(accounts::create_user))
        .route("/v1/users/{user}", patch(accounts::alter_user).delete(accounts::delete_user))
        .route("/v1/tokens", get(accounts::tokens).post(accounts::create_token))
        .route("/v1/tokens/{id}", delete(accounts::revoke_token))
        .route("/v1/acls", get(accounts::rules).post(accounts::grant).delete(accounts::revoke))
        .fallback(async || not_found())
        .method_not_allowed_fallback(async || {
            Failure::unrouted(StatusCode::METHOD_NOT_ALLOWED, "this path does not take that method")
        })
}

pub fn not_found() -> Failure {
    Failure::unrouted(StatusCode::NOT_FOUND, "there is nothing at this path")
}
