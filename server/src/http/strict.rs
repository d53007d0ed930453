//! Routes that refuse what their handler would ignore. Somebody who adds `?dry_run=true` to a deletion,
//! which has no such thing, must not lose a topic. What a handler reads is taken from its arguments.

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::handler::Handler;
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, MethodRouter, on};
use http::HeaderMap;

use super::reply::{Failure, invalid};
use super::request::{Caller, Json, Name, Query, Visit};
use super::websocket::Handshake;

/// A handler's argument, or all of them.
pub trait Reads {
    const QUERY: bool = false;
    const BODY: bool = false;
}

impl Reads for Caller {}
impl Reads for Visit {}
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
    on(method, move |request: Request| async move {
        let unread = if !T::QUERY && request.uri().query().is_some_and(|it| !it.is_empty()) {
            "query"
        } else if !T::BODY && !request.body().is_end_stream() {
            "body"
        } else {
            return handler.call(request, ()).await;
        };
        Failure::from(invalid(format!("this request takes no {unread}, so nothing was done")))
            .into_response()
    })
}
