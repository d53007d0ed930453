//! A call's requests, each as the pieces in which it arrived.

use std::sync::Arc;

use bytes::Buf;
use h2::RecvStream;
use tidelog_config::units::format_size;
use tidelog_proto::framing::{Pieces, Unframer};
use tidelog_proto::to_status;
use tidelog_protocol::ErrorKind;
use tonic::Status;

use super::meter::Entry;
use super::shape::Shape;

use crate::net::{ITEM_BYTES, Peer, Share};

pub struct Inbound {
    pub peer: Arc<Peer>,
    entry: Entry,
    shape: Option<Shape>,
    stream: RecvStream,
    arrived: Unframer,
}

/// A whole request that is not decoded yet.
pub struct Message {
    pub body: Pieces,
    /// What it will take once it is.
    pub decoded_bytes: u64,
    pub share: Share,
}

impl Inbound {
    pub(super) fn new(peer: Arc<Peer>, entry: Entry, path: &str, stream: RecvStream) -> Inbound {
        Inbound {
            peer,
            entry,
            shape: Shape::of_request(path),
            stream,
            arrived: Unframer::default(),
        }
    }

    /// `None` at the end of the stream. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Message>, Status> {
        let limit = self.entry.max_message;
        loop {
            let check = |is_compressed, len: u32| check_prefix(is_compressed, len.into(), limit);
            if let Some(body) = self.arrived.next(check)? {
                let share = self.entry.take(body.remaining() as u64);
                let items = self.shape.map_or(Ok(0), |shape| shape.count_items(body.clone()));
                self.peer.standing.has_asked();
                let decoded_bytes = items.map_err(to_status)? as u64 * ITEM_BYTES;
                return Ok(Some(Message { body, decoded_bytes, share }));
            }
            match self.stream.data().await {
                Some(Ok(piece)) => {
                    // The meter holds the peer back, and not its window. This fails only for a
                    // stream that is over.
                    let _ = self.stream.flow_control().release_capacity(piece.len());
                    self.arrived.push(piece);
                }
                Some(Err(error)) => return Err(Status::cancelled(error.to_string())),
                None if self.arrived.is_empty() => return Ok(None),
                None => {
                    return Err(Status::internal("the request ends in the middle of a message"));
                }
            }
        }
    }

    /// The one request of a unary call.
    pub async fn only(&mut self) -> Result<Message, Status> {
        self.next().await?.ok_or_else(|| Status::internal("the call has no request"))
    }
}

impl Message {
    /// Waits for the memory that decoding takes.
    pub async fn decode<T: prost::Message + Default>(
        self,
        peer: &Peer,
    ) -> Result<(T, [Share; 2]), Status> {
        let decoded = peer.take_decoded(self.decoded_bytes).await;
        Ok((decode(self.body)?, [self.share, decoded]))
    }
}

pub fn decode<T: prost::Message + Default>(body: Pieces) -> Result<T, Status> {
    T::decode(body).map_err(|why| to_status(ErrorKind::InvalidArgument.because(why.to_string())))
}

fn check_prefix(is_compressed: bool, size: u64, limit: u64) -> Result<(), Status> {
    if is_compressed {
        return Err(Status::unimplemented("compress batches, and not gRPC messages"));
    }
    if size > limit {
        return Err(to_status(ErrorKind::TooLarge { size, limit }.because(format!(
            "a request of {size} bytes is too large: the broker's limits.request_bytes is {}",
            format_size(limit)
        ))));
    }
    Ok(())
}
