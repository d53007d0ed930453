//! A connection whose every call carries the login.

use std::task::{Context, Poll};
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderValue, Request};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use tokio::io::BufReader;
use tonic::body::Body;
use tonic::transport::{self, Endpoint};
use tower::{Service, ServiceExt};

/// How long a broker has to accept a connection and give its first answer.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// TLS would otherwise ask the system for 4 KiB at a time.
const TLS_READ_BYTES: usize = 128 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Channel {
    inner: transport::Channel,
    authorization: Option<HeaderValue>,
}

impl Channel {
    /// The channel connects at its first call, and reconnects at the first call after a failure.
    pub fn new(endpoint: &Endpoint, authorization: Option<HeaderValue>) -> Channel {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let has_tls = endpoint.uri().scheme_str() == Some("https");
        // Plain text needs no buffer, and every read goes past one of a single byte.
        let buffer_bytes = if has_tls { TLS_READ_BYTES } else { 1 };
        let connector = tcp.map_response(move |socket| {
            TokioIo::new(BufReader::with_capacity(buffer_bytes, socket.into_inner()))
        });
        Channel { inner: endpoint.connect_with_connector_lazy(connector), authorization }
    }
}

impl Service<Request<Body>> for Channel {
    type Response = <transport::Channel as Service<Request<Body>>>::Response;
    type Error = transport::Error;
    type Future = <transport::Channel as Service<Request<Body>>>::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        request.headers_mut().extend(self.authorization.clone().map(|it| (AUTHORIZATION, it)));
        self.inner.call(request)
    }
}
