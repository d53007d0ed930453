//! What the records of a run hold.

use std::num::NonZeroU64;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tidelog_client::NewRecord;

use crate::report::human;

/// The largest `--size`, `--batch-bytes` and file of values, which bounds the pool of values.
pub const MAX_BYTES: u64 = 128 << 20;

/// Values that are cut in turn from a pool, and keys that count up. Clones share the pool.
#[derive(Clone)]
pub struct Values {
    pool: Arc<[u8]>,
    /// The size of each value, or `None` if the values are the pool's lines.
    size: Option<usize>,
    start: usize,
    keys: Option<Keys>,
    /// The total size of the values that have been taken.
    pub bytes: u64,
}

#[derive(Clone)]
struct Keys {
    count: NonZeroU64,
    next: u64,
    current: [u8; 8],
}

impl Values {
    /// The pool is larger than a batch, so no codec finds a repeat.
    pub fn random(size: usize, batch_bytes: Option<usize>) -> Values {
        let mut pool = vec![0; batch_bytes.unwrap_or(0).max(1 << 20) + size];
        fastrand::fill(&mut pool);
        Values { pool: pool.into(), size: Some(size), start: 0, keys: None, bytes: 0 }
    }

    pub fn lines_of(path: &Path) -> Result<Values> {
        let read = || {
            let mut pool = Vec::new();
            let file = std::fs::File::open(path)?;
            std::io::copy(&mut std::io::Read::take(file, MAX_BYTES + 1), &mut pool)?;
            ensure!(!pool.is_empty(), "it is empty");
            ensure!(pool.len() as u64 <= MAX_BYTES, "it is over {}", human::bytes(MAX_BYTES));
            Ok(pool)
        };
        let pool = read().with_context(|| format!("cannot take values from {path:?}"))?;
        Ok(Values { pool: pool.into(), size: None, start: 0, keys: None, bytes: 0 })
    }

    /// Gives the records this many keys, beginning with that of record number `first`.
    pub fn with_keys(self, count: Option<NonZeroU64>, first: u64) -> Values {
        let keys = count.map(|count| Keys { count, next: first % count, current: [0; 8] });
        Values { keys, ..self }
    }

    /// `template` with the next value and key.
    #[inline]
    pub fn fill<'a>(&'a mut self, mut template: NewRecord<'a>) -> NewRecord<'a> {
        if self.start + self.size.unwrap_or(1) > self.pool.len() {
            self.start = 0;
        }
        let rest = &self.pool[self.start..];
        let (value, used) =
            self.size.map_or_else(|| first_line(rest), |size| (&rest[..size], size));
        self.start += used;
        self.bytes += value.len() as u64;
        if let Some(Keys { count, next, current }) = &mut self.keys {
            *current = next.to_be_bytes();
            *next = if *next + 1 == count.get() { 0 } else { *next + 1 };
            template = template.key(current);
        }
        template.value(value)
    }
}

/// Returns the first line without its line end, and the position at which the next line starts.
fn first_line(text: &[u8]) -> (&[u8], usize) {
    let len = memchr::memchr(b'\n', text).unwrap_or(text.len());
    (text[..len].strip_suffix(b"\r").unwrap_or(&text[..len]), len + 1)
}
