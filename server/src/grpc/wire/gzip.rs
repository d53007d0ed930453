//! Decompresses a request. A gzip stream ends with its own length, so the memory is charged before
//! any is used, and a stream that turns out longer is cut off there.

use std::io::Read;

use bytes::{Buf, Bytes};
use flate2::bufread::MultiGzDecoder;
use tidelog_proto::framing::Pieces;
use tonic::Status;

/// The length that `compressed` says it has once it is decompressed.
pub fn announced_len(compressed: &Pieces) -> Result<u64, Status> {
    let start = compressed.remaining().checked_sub(size_of::<u32>());
    let mut trailer = compressed.clone();
    trailer.advance(start.ok_or_else(|| malformed("it is cut short"))?);
    Ok(trailer.get_u32_le().into())
}

/// Fails unless the result has exactly `len` bytes.
pub fn decompress(compressed: Pieces, len: u64) -> Result<Pieces, Status> {
    let mut plain = Vec::with_capacity(len as usize + 1);
    let mut decoder = MultiGzDecoder::new(compressed.reader()).take(len + 1);
    if decoder.read_to_end(&mut plain).map_err(malformed)? as u64 != len {
        return Err(malformed("it is longer than its last four bytes say"));
    }
    Ok(Pieces::from_iter([Bytes::from(plain)]))
}

fn malformed(why: impl std::fmt::Display) -> Status {
    Status::internal(format!("the request cannot be decompressed as gzip: {why}"))
}
