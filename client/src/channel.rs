//! A connection whose every call carries the login.

use std::task::{Context, Poll};

use http::header::AUTHORIZATION;
use http::{HeaderValue, Request};
use tonic::body::Body;
use tonic::transport::{self, Endpoint};
use tower::Service;

#[derive(Clone, Debug)]
pub(crate) struct Channel {
    inner: transport::Channel,
    authorization: Option<HeaderValue>,
}

impl Channel {
    /// The channel connects at its first call, and reconnects at the first call after a failure.
    pub fn new(endpoint: &Endpoint, authorization: Option<HeaderValue>) -> Channel {
        Channel { inner: endpoint.connect_lazy(), authorization }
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
