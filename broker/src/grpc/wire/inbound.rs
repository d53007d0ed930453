//! A call's requests, each as the pieces in which it arrived.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::RecvStream;
use tidelog_config::units::format_size;
use tidelog_proto::to_status;
use tidelog_protocol::ErrorKind;
use tonic::Status;

use super::meter::Entry;
use super::shape::Shape;
use super::{FRAME_BYTES, PREFIX_LEN};
use crate::net::{ITEM_BYTES, Peer, Share};

/// Pieces smaller than this are joined, since each could keep a buffer of a whole frame alive.
const SMALL_PIECE: usize = FRAME_BYTES as usize / 16;

pub struct Inbound {
    pub peer: Arc<Peer>,
    entry: Entry,
    shape: Option<Shape>,
    stream: RecvStream,
    pieces: VecDeque<Bytes>,
    /// Goes after the pieces.
    joined: BytesMut,
    len: usize,
    /// The length of the message whose prefix has been taken.
    expected: Option<usize>,
}

/// A whole request that is not decoded yet.
pub struct Message {
    pub body: Pieces,
    /// What it will take once it is.
    pub decoded_bytes: u64,
    pub share: Share,
}

/// Bytes that need not lie together. What is taken from within one piece is not copied.
#[derive(Clone, Default)]
pub struct Pieces {
    pieces: VecDeque<Bytes>,
    len: usize,
}

impl Inbound {
    pub(super) fn new(peer: Arc<Peer>, entry: Entry, path: &str, stream: RecvStream) -> Inbound {
        let (pieces, joined, len, expected) = Default::default();
        Inbound {
            peer,
            entry,
            shape: Shape::of_request(path),
            stream,
            pieces,
            joined,
            len,
            expected,
        }
    }

    /// `None` at the end of the stream. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Message>, Status> {
        loop {
            if self.expected.is_none() && self.len >= PREFIX_LEN {
                let mut prefix = self.split(PREFIX_LEN);
                self.expected = Some(self.check_prefix(prefix.get_u8(), prefix.get_u32())?);
            }
            if let Some(len) = self.expected.take_if(|len| *len <= self.len) {
                let (body, share) = (self.split(len), self.entry.take(len as u64));
                let items = self.shape.map_or(Ok(0), |shape| shape.count_items(body.clone()));
                self.peer.standing.has_asked();
                return Ok(Some(Message {
                    body,
                    decoded_bytes: items.map_err(to_status)? as u64 * ITEM_BYTES,
                    share,
                }));
            }
            // Most messages come in one piece, so the first is copied only once it has to wait.
            if self.len < SMALL_PIECE && !self.pieces.is_empty() {
                let mut waiting = self.split(self.len);
                self.len = waiting.remaining();
                self.joined.put(&mut waiting);
            }
            match self.stream.data().await {
                Some(Ok(piece)) => self.push(piece),
                Some(Err(error)) => return Err(Status::cancelled(error.to_string())),
                None if self.len == 0 && self.expected.is_none() => return Ok(None),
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

    fn check_prefix(&self, is_compressed: u8, len: u32) -> Result<usize, Status> {
        let (size, limit) = (len.into(), self.entry.max_message);
        if is_compressed != 0 {
            return Err(Status::unimplemented("compress batches, and not gRPC messages"));
        }
        if size > limit {
            return Err(to_status(ErrorKind::TooLarge { size, limit }.because(format!(
                "a request of {size} bytes is too large: the broker's limits.request_bytes is {}",
                format_size(limit)
            ))));
        }
        Ok(len as usize)
    }

    fn push(&mut self, piece: Bytes) {
        // The meter holds the peer back, and not its window. This fails only for a stream that is over.
        let _ = self.stream.flow_control().release_capacity(piece.len());
        self.len += piece.len();
        if piece.len() < SMALL_PIECE && self.len > piece.len() {
            return self.joined.extend_from_slice(&piece);
        }
        self.end_joining();
        self.pieces.extend(Some(piece).filter(|piece| !piece.is_empty()));
    }

    fn end_joining(&mut self) {
        if !self.joined.is_empty() {
            self.pieces.push_back(std::mem::take(&mut self.joined).freeze());
        }
    }

    fn split(&mut self, len: usize) -> Pieces {
        self.end_joining();
        self.len -= len;
        let mut taken = Pieces::default();
        while taken.len < len {
            let mut piece = self.pieces.pop_front().expect("that many bytes have come");
            if piece.len() > len - taken.len {
                self.pieces.push_front(piece.split_off(len - taken.len));
            }
            taken.len += piece.len();
            taken.pieces.push_back(piece);
        }
        taken
    }
}

impl Message {
    /// Waits for the memory that decoding takes.
    pub async fn decode<T: prost::Message + Default>(
        self,
        peer: &Peer,
    ) -> Result<(T, [Share; 2]), Status> {
        let decoded = peer.take_decoded(self.decoded_bytes).await;
        Ok((self.body.decode()?, [self.share, decoded]))
    }
}

impl Pieces {
    pub fn decode<T: prost::Message + Default>(self) -> Result<T, Status> {
        T::decode(self)
            .map_err(|why| to_status(ErrorKind::InvalidArgument.because(why.to_string())))
    }

    pub(super) fn into_iter(self) -> impl Iterator<Item = Bytes> {
        self.pieces.into_iter()
    }
}

#[cfg(any(test, fuzzing))]
impl FromIterator<Bytes> for Pieces {
    fn from_iter<I: IntoIterator<Item = Bytes>>(pieces: I) -> Pieces {
        let pieces = VecDeque::from_iter(pieces);
        Pieces { len: pieces.iter().map(Bytes::len).sum(), pieces }
    }
}

impl Buf for Pieces {
    #[inline]
    fn remaining(&self) -> usize {
        self.len
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        self.pieces.front().map_or(&[], |piece| piece)
    }

    #[inline]
    fn advance(&mut self, mut count: usize) {
        self.len -= count;
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= count) {
            count -= piece.len();
        }
        self.pieces.front_mut().into_iter().for_each(|piece| piece.advance(count));
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        if let Some(bytes) =
            self.pieces.front().filter(|it| it.len() >= len).map(|it| it.slice(..len))
        {
            self.advance(len);
            return bytes;
        }
        let mut bytes = BytesMut::with_capacity(len);
        bytes.put(self.take(len));
        bytes.freeze()
    }
}
