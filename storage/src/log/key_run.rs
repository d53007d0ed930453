//! One file of a key index: the offset of each key's last committed record in a stretch of a log.
//!
//! The file is a header and then blocks of 4 KiB. Each block has up to 170 pairs of a key's hash
//! and an offset, in order of hash. Hashes are spread evenly, so a search can guess its block and
//! needs nothing in memory. The file is never synced: each block ends in a checksum, and a file
//! that fails one is made again.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use siphasher::sip128::SipHasher13;
use tidelog_protocol::Offset;

use crate::disk::{Disk, Error, File, Result};

/// The format's name. Every checksum covers it, so a file in another format is treated as damaged.
const FORMAT: &[u8] = b"keys 1";
const BLOCK_LEN: usize = 4096;
const CHECKSUM_AT: usize = BLOCK_LEN - 4;
pub const PAIRS_IN_BLOCK: u64 = 170;
const BLOCKS_AT_ONCE: u64 = 64;

pub type Pair = (u128, Offset);

/// Which records a file indexes, and how it hashes their keys.
#[derive(Clone, Debug)]
pub struct RunHeader {
    pub offsets: Range<Offset>,
    /// The epoch in which those offsets were read.
    pub epoch: u64,
    /// The key of the hash. No producer knows it, so none can make two keys collide.
    pub secret: u128,
}

#[derive(Clone, Debug)]
pub struct KeyRun {
    pub path: PathBuf,
    pub header: RunHeader,
    pub pairs: u64,
}

impl RunHeader {
    pub fn hash(&self, key: &[u8]) -> u128 {
        SipHasher13::new_with_key(&self.secret.to_le_bytes()).hash(key).as_u128()
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = self.secret.to_le_bytes().to_vec();
        bytes.put_u64_le(self.offsets.start.0);
        bytes.put_u64_le(self.offsets.end.0);
        bytes.put_u64_le(self.epoch);
        bytes
    }

    /// The checksum covers the header and the block's number, so a block is valid only in its own
    /// place.
    fn checksum(&self, number: u64, block: &[u8]) -> [u8; 4] {
        let mut hasher = crc32fast::Hasher::new();
        for part in [FORMAT, &self.encode(), &number.to_le_bytes(), &block[..CHECKSUM_AT]] {
            hasher.update(part);
        }
        hasher.finalize().to_le_bytes()
    }

    /// Pads the partial block at the end of `out`, and adds the checksum that makes it block
    /// `number`.
    fn seal(&self, number: u64, out: &mut Vec<u8>) {
        let start = out.len() / BLOCK_LEN * BLOCK_LEN;
        out.resize(start + CHECKSUM_AT, 0);
        out.extend(self.checksum(number, &out[start..]));
    }
}

impl KeyRun {
    /// An upper bound on the size of a file with this many pairs.
    pub fn len_of(pairs: u64) -> u64 {
        (1 + pairs.div_ceil(PAIRS_IN_BLOCK)) * BLOCK_LEN as u64
    }

    /// `pairs` must be in order of hash, with each hash once. `pace` is called for each.
    pub fn write(
        disk: &dyn Disk,
        folder: &Path,
        header: RunHeader,
        pairs: impl Iterator<Item = Result<Pair>>,
        mut pace: impl FnMut(),
    ) -> Result<KeyRun> {
        let Range { start, end } = header.offsets;
        let (path, mut count) = (folder.join(format!("{:020}-{:020}.keys", start.0, end.0)), 0_u64);
        disk.replace(&path, |file| {
            let (mut out, mut position, mut pairs) =
                (Vec::new(), BLOCK_LEN as u64, pairs.peekable());
            while let Some((hash, offset)) = pairs.next().transpose()? {
                pace();
                out.put_u128_le(hash);
                out.put_u64_le(offset.0);
                count += 1;
                let is_last = pairs.peek().is_none();
                if is_last || count.is_multiple_of(PAIRS_IN_BLOCK) {
                    header.seal(count.div_ceil(PAIRS_IN_BLOCK), &mut out);
                }
                if is_last || count.is_multiple_of(PAIRS_IN_BLOCK * BLOCKS_AT_ONCE) {
                    file.write(position, &[&out])?;
                    position += out.len() as u64;
                    out.clear();
                }
            }
            let mut first_block = header.encode();
            first_block.put_u64_le(count);
            header.seal(0, &mut first_block);
            file.write(0, &[&first_block])
        })?;
        Ok(KeyRun { path, header, pairs: count })
    }

    pub fn open(disk: &dyn Disk, path: PathBuf) -> Result<KeyRun> {
        let file = disk.open(&path)?;
        let mut fields = file.read(0, BLOCK_LEN)?.chain(&[0; BLOCK_LEN][..]);
        let secret = fields.get_u128_le();
        let [start, end, epoch, pairs] = [(); 4].map(|()| fields.get_u64_le());
        let header = RunHeader { offsets: Offset(start)..Offset(end), epoch, secret };
        let run = KeyRun { path, header, pairs };
        run.read_blocks(&*file, 0..1).map(|_| run)
    }

    fn blocks(&self) -> Range<u64> {
        1..1 + self.pairs.div_ceil(PAIRS_IN_BLOCK)
    }

    fn read_blocks(&self, file: &dyn File, numbers: Range<u64>) -> Result<Bytes> {
        let (position, len) =
            (numbers.start * BLOCK_LEN as u64, numbers.clone().count() * BLOCK_LEN);
        let bytes = file.read(position, len)?;
        let is_sound = |(number, block): (u64, &[u8])| {
            block[CHECKSUM_AT..] == self.header.checksum(number, block)
        };
        if bytes.len() < len || !numbers.zip(bytes.chunks(BLOCK_LEN)).all(is_sound) {
            return Err(Error::corrupt(&self.path, position, "a block of keys fails its checksum"));
        }
        Ok(bytes)
    }

    fn read_pairs(&self, file: &dyn File, numbers: Range<u64>) -> Result<Vec<Pair>> {
        let left = self.pairs - (numbers.start - 1) * PAIRS_IN_BLOCK;
        let bytes = self.read_blocks(file, numbers)?;
        let pairs = bytes.chunks(BLOCK_LEN).flat_map(|mut block| {
            (0..PAIRS_IN_BLOCK).map(move |_| (block.get_u128_le(), Offset(block.get_u64_le())))
        });
        Ok(pairs.take(left as usize).collect())
    }

    /// The offset for a key with this [hash](RunHeader::hash).
    pub fn find(&self, disk: &dyn Disk, hash: u128) -> Result<Option<Offset>> {
        let file = disk.open(&self.path)?;
        let (mut blocks, mut hashes) = (self.blocks(), 0..u128::MAX);
        while !blocks.is_empty() {
            let share = (hash - hashes.start) as f64 / (hashes.end - hashes.start) as f64;
            let guess = (blocks.start + (share * (blocks.end - blocks.start) as f64) as u64)
                .min(blocks.end - 1);
            let pairs = self.read_pairs(&*file, guess..guess + 1)?;
            match pairs.binary_search_by_key(&hash, |pair| pair.0) {
                Ok(at) => return Ok(Some(pairs[at].1)),
                Err(0) => (blocks.end, hashes.end) = (guess, pairs[0].0),
                Err(at) if at == pairs.len() => {
                    (blocks.start, hashes.start) = (guess + 1, pairs[at - 1].0)
                }
                Err(_) => break,
            }
        }
        Ok(None)
    }

    fn all_pairs(&self, file: Arc<dyn File>) -> impl Iterator<Item = Result<Pair>> {
        let blocks = self.blocks();
        blocks.clone().step_by(BLOCKS_AT_ONCE as usize).flat_map(move |first| {
            let (pairs, error) =
                match self.read_pairs(&*file, first..blocks.end.min(first + BLOCKS_AT_ONCE)) {
                    Ok(pairs) => (pairs, None),
                    Err(error) => (Vec::new(), Some(error)),
                };
            pairs.into_iter().map(Ok).chain(error.map(Err))
        })
    }

    /// Merges this file and `newer`, which follows it, into a new one without the pairs below
    /// `start`.
    pub fn merge(
        &self,
        newer: &KeyRun,
        disk: &dyn Disk,
        start: Offset,
        pace: impl FnMut(),
    ) -> Result<KeyRun> {
        let mut old = self.all_pairs(disk.open(&self.path)?).peekable();
        let mut new = newer.all_pairs(disk.open(&newer.path)?).peekable();
        let merged = std::iter::from_fn(|| match (old.peek(), new.peek()) {
            (Some(Ok((a, _))), Some(Ok((b, _)))) if a == b => old.next().and(new.next()),
            (Some(Ok((a, _))), Some(Ok((b, _)))) if a < b => old.next(),
            (Some(Err(_)), _) | (_, None) => old.next(),
            _ => new.next(),
        });
        let kept = merged.filter(|pair| !matches!(pair, Ok((_, offset)) if *offset < start));
        let offsets = self.header.offsets.start..newer.header.offsets.end;
        let header = RunHeader { offsets, ..newer.header };
        KeyRun::write(disk, crate::disk::parent(&self.path), header, kept, pace)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::disk::Env;

    fn run_of(disk: &dyn Disk, folder: &Path, offsets: Range<u64>, keys: u64) -> KeyRun {
        let header =
            RunHeader { offsets: Offset(offsets.start)..Offset(offsets.end), epoch: 1, secret: 7 };
        let pairs = BTreeMap::from_iter(
            offsets.map(|it| (header.hash(&(it % keys).to_le_bytes()), Offset(it))),
        );
        KeyRun::write(disk, folder, header, pairs.into_iter().map(Ok), || ()).unwrap()
    }

    #[test]
    fn a_merged_file_has_each_keys_last_offset_unless_that_has_expired() {
        let (env, folder) = (Env::real(), tempfile::tempdir().unwrap());
        let (disk, folder) = (&*env.disk, folder.path());
        for count in [0, 1, 170, 171, 170 * 64, 170 * 64 + 1] {
            let (old, new) = (
                run_of(disk, folder, 0..count, 1 << 20),
                run_of(disk, folder, 1 << 20..(1 << 20) + 100, 1 << 20),
            );
            let merged =
                KeyRun::open(disk, old.merge(&new, disk, Offset(150), || ()).unwrap().path)
                    .unwrap();
            assert_eq!(merged.pairs, 100 + count.saturating_sub(150));
            for key in (0..400).chain((400..12_000).step_by(37)) {
                let expected = if key < 100 {
                    Some((1 << 20) + key)
                } else {
                    Some(key).filter(|it| (150..count).contains(it))
                };
                assert_eq!(
                    merged.find(disk, merged.header.hash(&u64::to_le_bytes(key))).unwrap(),
                    expected.map(Offset)
                );
            }
        }
    }

    #[test]
    fn damage_is_never_taken_for_an_answer() {
        let (env, folder) = (Env::real(), tempfile::tempdir().unwrap());
        let path = run_of(&*env.disk, folder.path(), 0..200, 200).path;
        let whole = std::fs::read(&path).unwrap();
        for at in (0..whole.len()).step_by(101) {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for bytes in [&flipped[..], &whole[..at]] {
                std::fs::write(&path, bytes).unwrap();
                let run = KeyRun::open(&*env.disk, path.clone());
                let merged = run.and_then(|it| it.merge(&it, &*env.disk, Offset(0), || ()));
                assert!(merged.unwrap_err().is_damage());
            }
        }
    }
}
