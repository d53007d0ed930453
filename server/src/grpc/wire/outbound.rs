//! A call's replies. Their memory stays charged until the socket has taken them.

use std::future::poll_fn;
use std::task::{Poll, ready};

use bytes::{BufMut, Bytes};
use h2::SendStream;
use h2::server::SendResponse;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Response};
use parking_lot::Mutex;
use tonic::Status;
use tonic::metadata::GRPC_CONTENT_TYPE;

use crate::net::{MemoryPermit, Packet, PoolHandle};

/// Copying up to this many bytes costs less than sending them in a separate frame.
const COPIED_BYTES: usize = 32 << 10;

pub struct Outbound {
    pub memory: PoolHandle,
    sender: Mutex<Sender>,
}

enum Sender {
    Unopened(SendResponse<Bytes>),
    Open(SendStream<Bytes>),
    Ended,
}

impl Packet {
    /// Adds `bytes` as a separate HTTP/2 frame, or copies them if they are few.
    pub fn push_frame(&mut self, bytes: Bytes) {
        self.push_copying_up_to(bytes, COPIED_BYTES);
    }

    /// Adds a gRPC message. `more` holds further fields of that message, which are encoded already.
    pub fn push_message(&mut self, message: &impl prost::Message, more: Packet) {
        self.tail.put_u8(0);
        self.tail.put_u32((message.encoded_len() + more.len()) as u32);
        message.encode(&mut self.tail).expect("a vector grows");
        more.into_parts().into_iter().for_each(|part| self.push_frame(part));
    }
}

impl Outbound {
    pub(super) fn new(memory: PoolHandle, respond: SendResponse<Bytes>) -> Outbound {
        Outbound { memory, sender: Mutex::new(Sender::Unopened(respond)) }
    }

    /// Sends the response's headers, unless they have been sent.
    pub fn open(&self) {
        let mut response = Response::new(());
        response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
        self.open_with(response, false);
    }

    pub(super) fn open_with(&self, head: Response<()>, ends_stream: bool) {
        let mut sender = self.sender.lock();
        if let Sender::Unopened(respond) = &mut *sender {
            let stream = respond.send_response(head, ends_stream).ok().filter(|_| !ends_stream);
            *sender = stream.map_or(Sender::Ended, Sender::Open);
        }
    }

    /// Waits until the client can take more. Never returns if the client has gone.
    pub async fn ready(&self) {
        poll_fn(|context| {
            let Sender::Open(stream) = &mut *self.sender.lock() else { return Poll::Pending };
            if stream.capacity() == 0 {
                stream.reserve_capacity(1);
            }
            while stream.capacity() == 0 {
                let Some(Ok(_)) = ready!(stream.poll_capacity(context)) else {
                    return Poll::Pending;
                };
            }
            // Capacity that stayed reserved would be lost to the connection's other streams.
            stream.reserve_capacity(0);
            Poll::Ready(())
        })
        .await
    }

    /// Sends `packet`. `permit` grows to cover the packet, and is released once the packet is written.
    pub fn send(&self, packet: Packet, mut permit: MemoryPermit) {
        permit.resize(permit.bytes().max(packet.len() as u64));
        self.memory.queue_for_grant();
        let mut parts = packet.into_parts();
        let last = parts.pop().map(|last| permit.attach_to(last));
        self.open();
        if let Sender::Open(stream) = &mut *self.sender.lock() {
            // If this fails, the client has gone, and the call is about to be dropped.
            let _ =
                parts.into_iter().chain(last).try_for_each(|part| stream.send_data(part, false));
        }
    }

    pub fn send_message(&self, message: &impl prost::Message) {
        let mut packet = Packet::default();
        packet.push_message(message, Packet::default());
        self.send(packet, self.memory.charge(0));
    }

    pub(super) fn finish(&self, outcome: Result<(), Status>) {
        let status = outcome.err().unwrap_or_else(|| Status::ok(""));
        if matches!(*self.sender.lock(), Sender::Unopened(_)) {
            return self.open_with(status.into_http(), true);
        }
        let mut trailers = HeaderMap::new();
        status.add_header(&mut trailers).expect("a status is encoded for headers");
        self.finish_with(trailers);
    }

    pub(super) fn finish_with(&self, trailers: HeaderMap) {
        if let Sender::Open(mut stream) = std::mem::replace(&mut *self.sender.lock(), Sender::Ended)
        {
            // If this fails, the client has gone.
            let _ = stream.send_trailers(trailers);
        }
    }

    /// Returns once the client no longer wants an answer.
    pub(super) async fn abandoned(&self) {
        poll_fn(|context| match &mut *self.sender.lock() {
            Sender::Unopened(respond) => respond.poll_reset(context).map(drop),
            Sender::Open(stream) => stream.poll_reset(context).map(drop),
            Sender::Ended => Poll::Ready(()),
        })
        .await
    }
}
