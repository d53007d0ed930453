//! The four codecs, framed as Kafka's clients frame them. Decompression stops at a limit, so a
//! small batch cannot claim a large amount of memory.

use std::fmt;
use std::io::{self, Read, Write};
use std::str::FromStr;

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

impl Compression {
    /// Every codec, in the order of the numbers that batches give them.
    pub(crate) const ALL: [Compression; 5] =
        [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    /// Appends `data`, compressed, to `out`.
    pub(crate) fn compress(self, data: &[u8], out: &mut Vec<u8>) {
        self.try_compress(data, out).expect("compressing into memory does not fail");
    }

    fn try_compress(self, data: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => out.extend_from_slice(data),
            Self::Gzip => {
                let mut encoder =
                    flate2::write::GzEncoder::new(out, flate2::Compression::default());
                encoder.write_all(data)?;
                encoder.finish()?;
            }
            Self::Snappy => {
                out.extend_from_slice(XERIAL_HEADER);
                let mut encoder = snap::raw::Encoder::new();
                for block in data.chunks(XERIAL_BLOCK_BYTES) {
                    let block = encoder.compress_vec(block)?;
                    out.extend_from_slice(&(block.len() as u32).to_be_bytes());
                    out.extend_from_slice(&block);
                }
            }
            Self::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(frame, out);
                encoder.write_all(data)?;
                encoder.finish()?;
            }
            Self::Zstd => out.extend(zstd::bulk::compress(data, zstd::DEFAULT_COMPRESSION_LEVEL)?),
        }
        Ok(())
    }

    /// Decompresses `data`, which may grow to at most `limit` bytes.
    pub(crate) fn decompress(self, data: &[u8], limit: usize) -> Result<Vec<u8>> {
        let mut out = Vec::with_capacity(data.len().saturating_mul(4).min(limit));
        let mut drain = |decoder: &mut dyn Read| {
            decoder.take((limit as u64).saturating_add(1)).read_to_end(&mut out)
        };
        let size = match self {
            Self::None => drain(&mut &*data),
            Self::Gzip => drain(&mut flate2::bufread::MultiGzDecoder::new(data)),
            Self::Lz4 => drain(&mut FrameDecoder::new(data)),
            Self::Zstd => zstd::Decoder::with_buffer(data).and_then(|mut zstd| drain(&mut zstd)),
            Self::Snappy => decompress_snappy(data, limit, &mut out),
        };
        match size {
            Ok(size) if size <= limit => Ok(out),
            Ok(size) => Err(ErrorKind::TooLarge { size: size as u64, limit: limit as u64 }
                .because(format!(
                    "the batch holds more than the limit of {limit} bytes once decompressed"
                ))),
            Err(cause) => Err(ErrorKind::InvalidBatch
                .because(format!("the batch's {self} data cannot be decompressed: {cause}"))),
        }
    }
}

/// Takes one raw block, or Java's stream of them. Returns the size, or stops at one over `limit`.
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
mod tests {
    use super::*;

    fn compressed(codec: Compression, data: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        codec.compress(data, &mut out);
        out
    }

    #[test]
    fn every_codec_stops_exactly_at_the_limit() {
        let data = vec![7; 100_000];
        for codec in Compression::ALL {
            let packed = compressed(codec, &data);
            assert_eq!(codec.decompress(&packed, data.len()).unwrap(), data);
            let error = codec.decompress(&packed, data.len() - 1).unwrap_err();
            assert!(matches!(error.kind(), ErrorKind::TooLarge { limit: 99_999, .. }), "{codec}");
        }
    }

    #[test]
    fn snappy_is_read_without_framing_too() {
        let raw = snap::raw::Encoder::new().compress_vec(b"tide").unwrap();
        assert_eq!(Compression::Snappy.decompress(&raw, 100).unwrap(), b"tide");
    }

    #[test]
    fn gzip_may_have_several_members() {
        let members = [b"tide", b"logs"].map(|text| compressed(Compression::Gzip, text));
        assert_eq!(Compression::Gzip.decompress(&members.concat(), 100).unwrap(), b"tidelogs");
    }
}
