//! Cuts a call's bytes into request messages, and decompresses those that are compressed.
//! A message stays in the buffers in which it arrived, and carries the permit that pays for them.

use std::mem::replace;
use std::sync::Arc;

use bytes::Buf;
use tidelog_broker::threads;
use tidelog_config::units::format_size;
use tidelog_proto::framing::{Deframer, Pieces};
use tidelog_proto::to_status;
use tidelog_protocol::ErrorKind;
use tokio::sync::oneshot;
use tonic::Status;

use super::backlog::Backlog;
use super::gzip;
use super::head::CallOptions;
use super::items::MessageType;
use super::meter::{CallCharges, cost};
use crate::net::{ITEM_BYTES, MemoryPermit, Peer};

/// Up to this much is decompressed faster than it could be handed to another thread.
const INLINE_GZIP_BYTES: u64 = 32 << 10;

pub struct Inbound {
    pub peer: Arc<Peer>,
    charges: CallCharges,
    message_type: Option<MessageType>,
    backlog: Backlog,
    arrived: Deframer,
    allows_gzip: bool,
    /// Whether the message that is arriving is compressed.
    is_compressed: bool,
    stage: Stage,
}

/// How far the next message has got. Keeping this outside the future makes the future safe to cancel.
enum Stage {
    Arriving,
    /// The message has arrived, and waits for the memory to decompress it.
    Compressed(Body),
    Decompressing(oneshot::Receiver<Result<Body, Status>>),
}

/// A whole request's bytes, and the charge for them.
struct Body {
    bytes: Pieces,
    permit: MemoryPermit,
}

/// A whole request that is not decoded yet.
pub struct Message {
    pub body: Pieces,
    /// The memory that the decoded message will take.
    pub decoded_bytes: u64,
    pub permit: MemoryPermit,
}

impl Inbound {
    pub(super) fn new(
        peer: Arc<Peer>,
        charges: CallCharges,
        path: &str,
        options: &CallOptions,
        backlog: Backlog,
    ) -> Inbound {
        Inbound {
            peer,
            charges,
            message_type: MessageType::of_request(path),
            backlog,
            arrived: Deframer::default(),
            allows_gzip: options.is_gzip,
            is_compressed: false,
            stage: Stage::Arriving,
        }
    }

    /// Returns `None` at the end of the stream. The future is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Message>, Status> {
        let Some(Body { bytes, permit }) = self.next_plain().await? else { return Ok(None) };
        let items =
            self.message_type.map_or(Ok(0), |message_type| message_type.count_items(bytes.clone()));
        let decoded_bytes = items.map_err(to_status)? as u64 * ITEM_BYTES;
        Ok(Some(Message { body: bytes, decoded_bytes, permit }))
    }

    /// The next request, decompressed if need be.
    async fn next_plain(&mut self) -> Result<Option<Body>, Status> {
        loop {
            match &mut self.stage {
                Stage::Arriving => match self.receive().await? {
                    Some(body) if self.is_compressed => self.stage = Stage::Compressed(body),
                    plain => return Ok(plain),
                },
                Stage::Compressed(body) => {
                    let len = gzip::announced_len(&body.bytes)?;
                    check_size(len, self.charges.max_message_bytes)?;
                    let permit = self.peer.acquire_decompressed(cost(len)).await;
                    let Stage::Compressed(body) = replace(&mut self.stage, Stage::Arriving) else {
                        unreachable!("the stage has just been matched")
                    };
                    let is_small = len.max(body.bytes.remaining() as u64) <= INLINE_GZIP_BYTES;
                    let busy = self.peer.busy();
                    let work = move || {
                        let (Body { bytes, permit: _compressed }, _busy) = (body, busy);
                        Ok(Body { bytes: gzip::decompress(bytes, len)?, permit })
                    };
                    if is_small {
                        return work().map(Some);
                    }
                    self.stage = Stage::Decompressing(threads::spawn(work));
                }
                Stage::Decompressing(work) => {
                    let outcome = work.await.expect("decompressing does not panic");
                    self.stage = Stage::Arriving;
                    return outcome.map(Some);
                }
            }
        }
    }

    /// The next request as it was sent.
    async fn receive(&mut self) -> Result<Option<Body>, Status> {
        loop {
            let check = |is_compressed: bool, len: u32| {
                if is_compressed && !self.allows_gzip {
                    return Err(Status::internal("a compressed request needs grpc-encoding: gzip"));
                }
                self.is_compressed = is_compressed;
                check_size(len.into(), self.charges.max_message_bytes)
            };
            if let Some(bytes) = self.arrived.next(check)? {
                let permit = self.charges.take(bytes.remaining() as u64);
                self.peer.status.note_whole_request();
                return Ok(Some(Body { bytes, permit }));
            }
            match self.backlog.next().await {
                Some(Ok(piece)) => self.arrived.push(piece),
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
    /// Waits for the memory that decoding takes. Returns the permits for the bytes and the result.
    pub async fn decode<T: prost::Message + Default>(
        self,
        peer: &Peer,
    ) -> Result<(T, [MemoryPermit; 2]), Status> {
        let decoded = peer.acquire_decoded(self.decoded_bytes).await;
        Ok((decode(self.body)?, [self.permit, decoded]))
    }
}

pub fn decode<T: prost::Message + Default>(body: Pieces) -> Result<T, Status> {
    T::decode(body).map_err(|why| to_status(ErrorKind::InvalidArgument.because(why.to_string())))
}

fn check_size(size: u64, limit: u64) -> Result<(), Status> {
    if size > limit {
        return Err(to_status(ErrorKind::TooLarge { size, limit }.because(format!(
            "a request of {size} bytes is too large: the broker's limits.request_bytes is {}",
            format_size(limit)
        ))));
    }
    Ok(())
}
