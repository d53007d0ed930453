//! Cuts a call's bytes into gRPC messages, without copying the large ones.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, BufMut, Bytes, BytesMut};

/// A message begins with a byte that says whether it is compressed, and its length.
pub const PREFIX_LEN: usize = 5;
/// Large frames and windows make HTTP/2 about three times as fast as its defaults do.
pub const FRAME_BYTES: u32 = 1 << 20;
/// See [`FRAME_BYTES`].
pub const WINDOW_BYTES: u32 = 16 << 20;
/// Pieces smaller than this are joined, since each could keep a buffer of a whole frame alive.
const SMALL_PIECE: usize = FRAME_BYTES as usize / 16;

/// Collects a call's bytes as they arrive, and yields whole messages.
#[derive(Default)]
pub struct Deframer {
    pieces: VecDeque<Bytes>,
    /// Small pieces that were copied together. They follow `pieces`.
    joined: BytesMut,
    len: usize,
    /// The length of the message whose prefix has been taken.
    expected: Option<usize>,
}

impl Deframer {
    /// Adds the next bytes.
    pub fn push(&mut self, piece: Bytes) {
        self.len += piece.len();
        if piece.len() < SMALL_PIECE && self.len > piece.len() {
            return self.joined.extend_from_slice(&piece);
        }
        self.end_joining();
        self.pieces.extend(Some(piece).filter(|piece| !piece.is_empty()));
    }

    /// The next message, if all of it has arrived. As soon as the message's prefix has arrived,
    /// `check` is called with the compression flag and the length, and can refuse the message.
    pub fn next<E>(
        &mut self,
        check: impl FnOnce(bool, u32) -> Result<(), E>,
    ) -> Result<Option<Pieces>, E> {
        if self.expected.is_none() && self.len >= PREFIX_LEN {
            let mut prefix = self.split(PREFIX_LEN);
            let (is_compressed, len) = (prefix.get_u8() != 0, prefix.get_u32());
            check(is_compressed, len)?;
            self.expected = Some(len as usize);
        }
        if let Some(len) = self.expected.take_if(|len| *len <= self.len) {
            return Ok(Some(self.split(len)));
        }
        // Most messages come in one piece, so the first is copied only once it has to wait.
        if self.len < SMALL_PIECE && !self.pieces.is_empty() {
            let mut waiting = self.split(self.len);
            self.len = waiting.remaining();
            self.joined.put(&mut waiting);
        }
        Ok(None)
    }

    /// Whether no message has begun.
    pub fn is_empty(&self) -> bool {
        self.len == 0 && self.expected.is_none()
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

/// A sequence of buffers that is read as one. Bytes taken from within one buffer are not copied.
#[derive(Clone, Default)]
pub struct Pieces {
    pieces: VecDeque<Bytes>,
    len: usize,
}

impl IntoIterator for Pieces {
    type Item = Bytes;
    type IntoIter = std::collections::vec_deque::IntoIter<Bytes>;

    fn into_iter(self) -> Self::IntoIter {
        self.pieces.into_iter()
    }
}

impl FromIterator<Bytes> for Pieces {
    fn from_iter<I: IntoIterator<Item = Bytes>>(pieces: I) -> Pieces {
        let pieces: VecDeque<_> = pieces.into_iter().filter(|piece| !piece.is_empty()).collect();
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

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let pairs = slices.iter_mut().zip(&self.pieces);
        pairs.map(|(slice, piece)| *slice = IoSlice::new(piece)).count()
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
