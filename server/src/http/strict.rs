//! Routes that refuse a query or a body which their handler would ignore. A deletion has no dry run,
//! and somebody who adds `?dry_run=true` must not lose a topic. The types of a handler's arguments
//! say what the handler reads.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::handler::Handler;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::HeaderMap;

use super::reply::{Failure, invalid};
use super::request::{Anonymous, Caller, Json, Name, Query};
use super::websocket::Handshake;

/// Which parts of a request a handler's argument, or a tuple of arguments, reads.
pub trait Reads {
    const QUERY: bool = false;
    const BODY: bool = false;
}

impl Reads for Caller {}
impl Reads for Anonymous {}
impl Reads for Name {}
impl Reads for HeaderMap {}
impl<E> Reads for Result<Handshake, E> {}

impl<T> Reads for Query<T> {
    const QUERY: bool = true;
}

impl<T> Reads for Json<T> {
    const BODY: bool = true;
}

impl Reads for Body {
    const BODY: bool = true;
}

/// Axum lists a handler's arguments after a marker.
macro_rules! arguments {
    ($(($($each:ident)+))+) => {$(
        impl<Marker, $($each: Reads),+> Reads for (Marker, $($each),+) {
            const QUERY: bool = $($each::QUERY)||+;
            const BODY: bool = $($each::BODY)||+;
        }
    )+};
}
arguments!((A) (A B) (A B C) (A B C D) (A B C D E));

pub fn get<T: Reads + 'static>(handler: impl Handler<T, ()>) -> MethodRouter {
    strict(MethodFilter::GET, handler)
}

pub fn post<T: Reads + 'static>(handler: impl Handler<T, ()>) -> MethodRouter {
    strict(MethodFilter::POST, handler)
}

pub fn patch<T: Reads + 'static>(handler: impl Handler<T, ()>) -> MethodRouter {
    strict(MethodFilter::PATCH, handler)
}

pub fn delete<T: Reads + 'static>(handler: impl Handler<T, ()>) -> MethodRouter {
    strict(MethodFilter::DELETE, handler)
}

fn strict<T: Reads + 'static>(method: MethodFilter, handler: impl Handler<T, ()>) -> MethodRouter {
    route(
        method,
        T::QUERY,
        T::BODY,
        Arc::new(move |request| handler.clone().call(request, ()).boxed()),
    )
}

/// Takes the handler as a trait object, so that axum's routing is compiled once and not for each.
fn route(
    method: MethodFilter,
    reads_query: bool,
    reads_body: bool,
    handler: Arc<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>,
) -> MethodRouter {
    on(method, move |request: Request| async move {
        let unread = if !reads_query && request.uri().query().is_some_and(|it| !it.is_empty()) {
            "query"
        } else if !reads_body && !request.body().is_end_stream() {
            "body"
        } else {
            return handler(request).await;
        };
        Failure::from(invalid(format!("this request takes no {unread}, so nothing was done")))
            .into_response()
    })
}
