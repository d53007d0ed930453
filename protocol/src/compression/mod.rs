//! The four codecs, framed as Kafka's clients frame them. Decompression stops at a limit, so a
//! small batch cannot claim a large amount of memory.
//!
//! Each codec's format allows variants that some of Kafka's clients cannot read, such as LZ4 with
//! linked blocks. All of them are decompressed here, and reported as not portable, so that the
//! broker can compress them again before it stores them.

use std::fmt;
use std::io::{self, Read, Write};
use std::str::FromStr;

use bytes::Bytes;
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use crate::{Error, ErrorKind, Result};

/// How a batch's records are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None = 0,
    /// gzip: the slowest.
    Gzip = 1,
    /// Snappy.
    Snappy = 2,
    /// LZ4: the fastest.
    Lz4 = 3,
    /// Zstandard: the smallest.
    Zstd = 4,
}

/// Opens the stream format of Java's Snappy library: a magic number and two version numbers.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_LEN: usize = 8;
const XERIAL_BLOCK_BYTES: usize = 32 << 10;

/// The magic number of gzip, its only method, and no optional fields.
const PLAIN_GZIP_HEADER: &[u8; 4] = b"\x1f\x8b\x08\0";
const LZ4_MAGIC: &[u8; 4] = b"\x04\x22\x4d\x18";
const ZSTD_MAGIC: &[u8; 4] = b"\x28\xb5\x2f\xfd";

/// Kafka's default level for LZ4, at which it uses the fast compressor instead of LZ4 HC.
const LZ4_FAST_LEVEL: i32 = 9;
/// liblz4 uses LZ4 HC from this level on.
const LZ4_LEAST_HC_LEVEL: i32 = 2;

/// A batch's records once they are decompressed.
#[derive(Clone, Debug)]
pub struct Contents {
    /// The records.
    pub records: Bytes,
    /// Whether the records were compressed in a form that every client can read.
    pub is_portable: bool,
}

impl Compression {
    /// Every codec, in the order of the numbers that batches give them.
    pub(crate) const ALL: [Compression; 5] =
        [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    /// Appends `data` to `out`, compressed at one of Kafka's levels for this codec, or at the default
    /// if `level` is `None`.
    pub(crate) fn compress(self, level: Option<i32>, data: &[u8], out: &mut Vec<u8>) {
        self.try_compress(level, data, out).expect("compressing into memory does not fail");
    }

    fn try_compress(self, level: Option<i32>, data: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match (self, level) {
            (Self::None, _) => out.extend_from_slice(data),
            (Self::Gzip, _) => {
                let level = level.and_then(|level| u32::try_from(level).ok());
                let level = level.map(flate2::Compression::new).unwrap_or_default();
                let mut encoder = flate2::write::GzEncoder::new(out, level);
                encoder.write_all(data)?;
                encoder.finish()?;
            }
            (Self::Snappy, _) => {
                out.extend_from_slice(XERIAL_HEADER);
                let mut encoder = snap::raw::Encoder::new();
                for block in data.chunks(XERIAL_BLOCK_BYTES) {
                    let block = encoder.compress_vec(block)?;
                    out.extend_from_slice(&(block.len() as u32).to_be_bytes());
                    out.extend_from_slice(&block);
                }
            }
            (Self::Lz4, None | Some(LZ4_FAST_LEVEL)) => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(frame, out);
                encoder.write_all(data)?;
                encoder.finish()?;
            }
            (Self::Lz4, Some(level)) => {
                let mut encoder = lz4::EncoderBuilder::new()
                    .level(level.max(LZ4_LEAST_HC_LEVEL) as u32)
                    .block_size(lz4::BlockSize::Max64KB)
                    .block_mode(lz4::BlockMode::Independent)
                    .block_checksum(lz4::liblz4::BlockChecksum::NoBlockChecksum)
                    .checksum(lz4::ContentChecksum::NoChecksum)
                    .build(out)?;
                encoder.write_all(data)?;
                encoder.finish().1?;
            }
            (Self::Zstd, _) => {
                let level = level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL);
                out.extend(zstd::bulk::compress(data, level)?);
            }
        }
        Ok(())
    }

    /// Decompresses `data`, which may grow to at most `limit` bytes.
    pub(crate) fn decompress(self, data: &[u8], limit: usize) -> Result<Contents> {
        let mut out = Vec::with_capacity(data.len().saturating_mul(4).min(limit));
        match self.try_decompress(data, limit, &mut out) {
            Ok((size, is_portable)) if size <= limit => {
                Ok(Contents { records: out.into(), is_portable })
            }
            Ok((size, _)) => Err(ErrorKind::TooLarge { size: size as u64, limit: limit as u64 }
                .because(format!(
                    "the batch holds more than the limit of {limit} bytes once decompressed"
                ))),
            Err(cause) => Err(ErrorKind::InvalidBatch
                .because(format!("the batch's {self} data cannot be decompressed: {cause}"))),
        }
    }

    /// Returns the decompressed size and whether `data` is portable. Stops once past `limit`.
    fn try_decompress(
        self,
        data: &[u8],
        limit: usize,
        out: &mut Vec<u8>,
    ) -> io::Result<(usize, bool)> {
        let mut rest = data;
        let is_portable = match self {
            Self::None => {
                drain(data, limit, out)?;
                true
            }
            Self::Gzip => {
                drain(flate2::bufread::GzDecoder::new(&mut rest), limit, out)?;
                // librdkafka reads only the first member.
                if !rest.is_empty() && out.len() <= limit {
                    drain(flate2::bufread::MultiGzDecoder::new(rest), limit, out)?;
                }
                rest.is_empty() && data.starts_with(PLAIN_GZIP_HEADER)
            }
            Self::Lz4 => {
                drain(FrameDecoder::new(&mut rest), limit, out)?;
                rest.is_empty() && is_one_independent_lz4_frame(data).unwrap_or(false)
            }
            Self::Zstd => {
                drain(zstd::Decoder::with_buffer(data)?, limit, out)?;
                data.starts_with(ZSTD_MAGIC)
                    && zstd::zstd_safe::find_frame_compressed_size(data) == Ok(data.len())
            }
            Self::Snappy => {
                // kafka-python takes a stream with other version numbers for one raw block.
                let is_stream = data.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_LEN]);
                let is_portable = !is_stream || data.starts_with(XERIAL_HEADER);
                return Ok((decompress_snappy(data, limit, out)?, is_portable));
            }
        };
        Ok((out.len(), is_portable))
    }
}

/// Reads `decoder` to its end, or until `out` holds more than `limit` bytes.
fn drain(decoder: impl Read, limit: usize, out: &mut Vec<u8>) -> io::Result<()> {
    let room = limit.saturating_sub(out.len()) as u64;
    decoder.take(room.saturating_add(1)).read_to_end(out).map(drop)
}

/// Whether `data` is all that Java's client reads: one frame of independent blocks, with its end
/// mark. `None` if it is cut short.
fn is_one_independent_lz4_frame(data: &[u8]) -> Option<bool> {
    const INDEPENDENT_BLOCKS: u8 = 1 << 5;
    const BLOCK_CHECKSUMS: u8 = 1 << 4;
    const CONTENT_SIZE: u8 = 1 << 3;
    const CONTENT_CHECKSUM: u8 = 1 << 2;
    const UNCOMPRESSED_BLOCK: u32 = 1 << 31;

    let descriptor = data.strip_prefix(LZ4_MAGIC)?;
    let flags = *descriptor.first()?;
    let len_if = |flag: u8, len: usize| if flags & flag == 0 { 0 } else { len };
    // The flags, the block size and a checksum take a byte each.
    let mut rest = descriptor.get(3 + len_if(CONTENT_SIZE, 8)..)?;
    loop {
        let (len, after) = rest.split_first_chunk()?;
        let len = u32::from_le_bytes(*len);
        if len & !UNCOMPRESSED_BLOCK == 0 {
            let is_end = len == 0 && after.len() == len_if(CONTENT_CHECKSUM, 4);
            return Some(is_end && flags & INDEPENDENT_BLOCKS != 0);
        }
        rest = after.get((len & !UNCOMPRESSED_BLOCK) as usize + len_if(BLOCK_CHECKSUMS, 4)..)?;
    }
}

/// Decompresses one raw block or Java's stream of blocks, and returns the size. Stops once past `limit`.
fn decompress_snappy(data: &[u8], limit: usize, out: &mut Vec<u8>) -> io::Result<usize> {
    let mut decompress_block = |block: &[u8]| -> io::Result<usize> {
        let start = out.len();
        let size = start.saturating_add(snap::raw::decompress_len(block)?);
        if size <= limit {
            out.resize(size, 0);
            snap::raw::Decoder::new().decompress(block, &mut out[start..])?;
        }
        Ok(size)
    };
    if !data.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_LEN]) {
        return decompress_block(data);
    }
    let cut_short = || io::Error::from(io::ErrorKind::UnexpectedEof);
    let mut rest = data.get(XERIAL_HEADER.len()..).ok_or_else(cut_short)?;
    let mut size = 0;
    while !rest.is_empty() && size <= limit {
        let (len, after) = rest.split_first_chunk().ok_or_else(cut_short)?;
        let (block, after) =
            after.split_at_checked(u32::from_be_bytes(*len) as usize).ok_or_else(cut_short)?;
        size = decompress_block(block)?;
        rest = after;
    }
    Ok(size)
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(name: &str) -> Result<Compression> {
        Self::ALL.into_iter().find(|codec| codec.name() == name).ok_or_else(|| {
            ErrorKind::InvalidArgument
                .because(format!("unknown codec {name:?}; use none, lz4, zstd, snappy or gzip"))
        })
    }
}

#[cfg(test)]
mod tests;
