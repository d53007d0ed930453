//! A WebSocket's handshake and framing, within bounds on memory.
//!
//! Tungstenite buffers a whole incoming message. So it reads through [`Metered`], which charges each
//! frame to `memory.requests` as soon as its length is known, and holds the frame back until that is granted.

use std::io::{self, Cursor};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http::request::Parts;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, ReadBuf};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::frame::{Frame, FrameHeader};
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Message, Result};

use super::reply::{Failure, invalid};
use crate::net::{MemoryPermit, PoolHandle};

pub const MAX_SOCKETS: usize = 1000;
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// RFC 6455 allows a ping, a pong or a close no more than this.
const MAX_CONTROL_BYTES: u64 = 125;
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
    /// Returns the response that accepts the request. `serve` gets the socket once that is sent, and
    /// the socket's incoming messages are charged to `memory`.
    pub fn accept<F: Future<Output = ()> + Send + 'static>(
        self,
        memory: PoolHandle,
        serve: impl FnOnce(WebSocket) -> F + Send + 'static,
    ) -> Response {
        let Handshake { response, upgrade } = self;
        tokio::spawn(async move {
            // The upgrade fails if the client has gone.
            let Ok(connection) = upgrade.await else { return };
            let stream = BufReader::with_capacity(READ_BUFFER_BYTES, TokioIo::new(connection));
            let permit = memory.charge(0);
            let metered = Metered { stream, memory, permit, header: Vec::new(), payload_left: 0 };
            serve(WebSocket::new(metered).await).await;
        });
        response
    }
}

pub struct WebSocket {
    stream: WebSocketStream<Metered>,
    /// Whether the last message has made the library's read buffer grow.
    has_grown: bool,
}

impl WebSocket {
    async fn new(metered: Metered) -> WebSocket {
        let config = WebSocketConfig::default()
            .max_message_size(Some(MAX_MESSAGE_BYTES))
            .max_frame_size(Some(MAX_MESSAGE_BYTES))
            .read_buffer_size(READ_BUFFER_BYTES);
        let stream = WebSocketStream::from_raw_socket(metered, Role::Server, Some(config)).await;
        WebSocket { stream, has_grown: false }
    }

    /// The next message with the permit that pays for it, or `None` once the client has closed the
    /// socket. This is safe to cancel.
    pub async fn receive(&mut self) -> Option<Result<(Message, MemoryPermit)>> {
        self.has_grown = false;
        Some(self.stream.next().await?.map(|message| {
            // A control frame may come between the frames of a message, which stay charged.
            let bytes = if message.is_text() || message.is_binary() { u64::MAX } else { 0 };
            self.has_grown = message.len() > READ_BUFFER_BYTES;
            (message, self.stream.get_mut().permit.split(bytes))
        }))
    }

    /// Sends a text message, and gives the socket back once the connection has taken all of it.
    pub async fn send(mut self, mut text: Bytes) -> Result<WebSocket> {
        let mut kind = Data::Text;
        while !text.is_empty() {
            let part = text.split_to(text.len().min(FRAME_BYTES));
            let frame = Frame::message(part, OpCode::Data(kind), text.is_empty());
            self.stream.send(Message::Frame(frame)).await?;
            kind = Data::Continue;
        }
        // The library never shrinks its read buffer, so it is started afresh. Nothing is lost: its
        // output has just been flushed, and it has been given no input past the last message.
        Ok(if self.has_grown { WebSocket::new(self.stream.into_inner()).await } else { self })
    }

    pub async fn ping(&mut self) -> Result<()> {
        self.stream.send(Message::Ping(Bytes::new())).await
    }

    /// Closes the socket, and lets a client that is still sending finish, so that it gets the reason.
    pub async fn close(mut self, code: CloseCode, reason: &str) -> Result<()> {
        self.stream.send(Message::Close(Some(CloseFrame { code, reason: reason.into() }))).await?;
        let mut connection = self.stream.into_inner().stream;
        Ok(connection.shutdown().await?)
    }
}

/// A connection whose reads never cross the end of a frame, and wait for the memory to hold that frame.
struct Metered {
    stream: BufReader<TokioIo<Upgraded>>,
    memory: PoolHandle,
    /// Pays for the frames of the message that is arriving.
    permit: MemoryPermit,
    /// As much of the next frame's header as has been read.
    header: Vec<u8>,
    payload_left: u64,
}

impl Metered {
    fn push_header_byte(&mut self, byte: u8) {
        self.header.push(byte);
        // The library refuses a header that is malformed or too long a frame, and then reads no more.
        if let Ok(Some((header, len))) = FrameHeader::parse(&mut Cursor::new(&self.header)) {
            self.header.clear();
            self.payload_left = len;
            let is_control = matches!(header.opcode, OpCode::Control(_));
            if len <= MAX_MESSAGE_BYTES as u64 && !(is_control && len <= MAX_CONTROL_BYTES) {
                self.permit.resize(self.permit.bytes() + len);
            }
        }
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        // A message's earlier frames cannot be released until its later ones have come.
        let has_earlier_frames = || this.permit.bytes() > this.payload_left;
        ready!(this.memory.poll_granted(context, has_earlier_frames));
        let available = ready!(Pin::new(&mut this.stream).poll_fill_buf(context))?;
        // A header is passed on a byte at a time, since its length shows only as it is read.
        let len = available.len().min(buffer.remaining()).min(this.payload_left.max(1) as usize);
        buffer.put_slice(&available[..len]);
        match (this.payload_left, &available[..len]) {
            (0, &[byte]) => this.push_header_byte(byte),
            _ => this.payload_left -= len as u64,
        }
        Pin::new(&mut this.stream).consume(len);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
