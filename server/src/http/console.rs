//! The files that are built into the binary. They hold no data, so they need no login.

use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use include_dir::{Dir, include_dir};

use super::reply::Failure;
use super::request::Name;

static CONSOLE: Dir = include_dir!("$CARGO_MANIFEST_DIR/console");

pub async fn index() -> Response {
    file(Name("index.html".to_owned())).await
}

pub async fn file(Name(path): Name) -> Response {
    let kind = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => return Failure::no_such_path().into_response(),
    };
    let found = CONSOLE.get_file(&path).map(|it| ([(CONTENT_TYPE, kind)], it.contents()));
    found.ok_or_else(Failure::no_such_path).into_response()
}

pub async fn openapi() -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/yaml")], include_str!("openapi.yaml"))
}
