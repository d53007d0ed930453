//! A WebSocket's handshake and framing, within bounds on memory.

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http::request::Parts;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Message, Result};

use super::reply::{Failure, invalid};

/// The library buffers an incoming message before it can be charged, so these two bound that memory.
pub const MAX_SOCKETS: usize = 1000;
const MAX_MESSAGE_BYTES: usize = 1 << 20;
const READ_BUFFER_BYTES: usize = 8 << 10;
/// The library copies each outgoing frame into a buffer that never shrinks, so frames are kept small.
const FRAME_BYTES: usize = 32 << 10;

/// A valid request for a WebSocket.
pub struct Handshake {
    response: Response,
    upgrade: OnUpgrade,
}

impl FromRequestParts<()> for Handshake {
    type Rejection = Failure;

    async fn from_request_parts(head: &mut Parts, (): &()) -> Result<Handshake, Failure> {
        let refuse = |why: String| invalid(format!("this path is for a WebSocket: {why}"));
        let upgrade = head.extensions.remove::<OnUpgrade>();
        let request = http::Request::from_parts(head.clone(), ());
        let response = create_response_with_body(&request, Body::empty)
            .map_err(|why| refuse(why.to_string()))?;
        let upgrade = upgrade.ok_or_else(|| refuse("the connection cannot be upgraded".into()))?;
        Ok(Handshake { response, upgrade })
    }
}

impl Handshake {
    /// Returns the response that accepts the request. `serve` gets the socket once that is sent.
    pub fn accept<F: Future<Output = ()> + Send + 'static>(
        self,
        serve: impl FnOnce(WebSocket) -> F + Send + 'static,
    ) -> Response {
        let Handshake { response, upgrade } = self;
        let config = WebSocketConfig::default()
            .max_message_size(Some(MAX_MESSAGE_BYTES))
            .max_frame_size(Some(MAX_MESSAGE_BYTES))
            .read_buffer_size(READ_BUFFER_BYTES);
        tokio::spawn(async move {
            // The upgrade fails if the client has gone.
            let Ok(connection) = upgrade.await else { return };
            let stream = TokioIo::new(connection);
            let socket = WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await;
            serve(WebSocket(socket)).await;
        });
        response
    }
}

pub struct WebSocket(WebSocketStream<TokioIo<Upgraded>>);

impl WebSocket {
    /// The next message, or `None` once the client has closed the socket. It is safe to cancel.
    pub async fn receive(&mut self) -> Option<Result<Message>> {
        self.0.next().await
    }

    /// Sends a text message, and returns once the connection has taken all of it.
    pub async fn send(&mut self, text: Vec<u8>) -> Result<()> {
        let (mut rest, mut kind) = (Bytes::from(text), Data::Text);
        while !rest.is_empty() {
            let part = rest.split_to(rest.len().min(FRAME_BYTES));
            let frame = Frame::message(part, OpCode::Data(kind), rest.is_empty());
            self.0.send(Message::Frame(frame)).await?;
            kind = Data::Continue;
        }
        Ok(())
    }

    pub async fn ping(&mut self) -> Result<()> {
        self.0.send(Message::Ping(Bytes::new())).await
    }

    /// Closes the socket, and lets a client that is still sending finish, so that it gets the reason.
    pub async fn close(mut self, code: CloseCode, reason: &str) -> Result<()> {
        self.0.send(Message::Close(Some(CloseFrame { code, reason: reason.into() }))).await?;
        Ok(self.0.get_mut().shutdown().await?)
    }
}
