//! Every route. A handler reaches the broker only through a [`Caller`](super::request::Caller), and
//! taking one as an argument is what makes the route need a login.

use axum::{Router, routing};
use http::StatusCode;

use super::reply::Failure;
use super::strict::{delete, get, patch, post};
use super::{
    accounts, cluster, console, coordinated, events, fetch, latest, metrics, overview, produce,
    queues, session, socket, topics,
};

pub fn all() -> Router {
    Router::new()
        .route("/", routing::get(console::index))
        .route("/console/{*path}", routing::get(console::file))
        .route("/healthz", routing::get(overview::health))
        .route("/readyz", routing::get(overview::readiness))
        .route("/metrics", routing::get(metrics::scrape))
        .route("/v1/openapi.yaml", routing::get(console::openapi))
        .route("/v1/session", get(session::show))
        .route("/v1/session", post(session::begin))
        .route("/v1/session", delete(session::end))
        .route("/v1/status", get(overview::status))
        .route("/v1/cluster", get(cluster::describe))
        .route("/v1/cluster/balance", post(cluster::balance))
        .route("/v1/cluster/nodes/{node}", delete(cluster::remove))
        .route("/v1/cluster/nodes/{node}/drain", post(cluster::drain))
        .route("/v1/cluster/nodes/{node}/resume", post(cluster::resume))
        .route("/v1/history", get(overview::history))
        .route("/v1/topics", get(topics::list))
        .route("/v1/topics", post(topics::create))
        .route("/v1/topics/{topic}", get(topics::describe))
        .route("/v1/topics/{topic}", patch(topics::alter))
        .route("/v1/topics/{topic}", delete(topics::delete))
        .route("/v1/topics/{topic}/trim", post(topics::trim))
        .route("/v1/topics/{topic}/compact", post(topics::compact))
        .route("/v1/topics/{topic}/records", get(fetch::page))
        .route("/v1/topics/{topic}/records", post(produce::append))
        .route("/v1/topics/{topic}/latest", get(latest::show))
        .route("/v1/topics/{topic}/events", get(events::follow))
        .route("/v1/topics/{topic}/socket", get(socket::connect))
        .route("/v1/groups", get(coordinated::list_groups))
        .route("/v1/groups/{group}", get(coordinated::describe_group))
        .route("/v1/groups/{group}", delete(coordinated::delete_group))
        .route("/v1/groups/{group}/bookmarks", get(coordinated::list_bookmarks))
        .route("/v1/groups/{group}/bookmarks", post(coordinated::commit))
        .route("/v1/groups/{group}/seek", post(coordinated::seek_group))
        .route("/v1/transactions", get(coordinated::list_transactions))
        .route("/v1/transactions/{id}", get(coordinated::describe_transaction))
        .route("/v1/transactions/{id}/abort", post(coordinated::abort_transaction))
        .route("/v1/queues", get(queues::list))
        .route("/v1/queues", post(queues::create))
        .route("/v1/queues/{queue}", get(queues::describe))
        .route("/v1/queues/{queue}", patch(queues::alter))
        .route("/v1/queues/{queue}", delete(queues::delete))
        .route("/v1/queues/{queue}/redrive", post(queues::redrive))
        .route("/v1/queues/{queue}/receive", post(queues::receive))
        .route("/v1/queues/{queue}/settle", post(queues::settle))
        .route("/v1/users", get(accounts::users))
        .route("/v1/users", post(accounts::create_user))
        .route("/v1/users/{user}", patch(accounts::alter_user))
        .route("/v1/users/{user}", delete(accounts::delete_user))
        .route("/v1/tokens", get(accounts::tokens))
        .route("/v1/tokens", post(accounts::create_token))
        .route("/v1/tokens/{id}", delete(accounts::revoke_token))
        .route("/v1/acls", get(accounts::rules))
        .route("/v1/acls", post(accounts::grant))
        .route("/v1/acls", delete(accounts::revoke))
        .fallback(async || Failure::no_such_path())
        .method_not_allowed_fallback(async || {
            Failure::unrouted(StatusCode::METHOD_NOT_ALLOWED, "this path does not take that method")
        })
}
