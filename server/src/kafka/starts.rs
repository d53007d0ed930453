//! The offsets at which clients were just told to begin.
//!
//! A Kafka client cannot fetch "from the start". It asks where the start is, and then fetches that
//! offset. On a topic whose records expire all the time, the offset has expired by then, and the
//! client would ask again for ever. So for a few seconds, that client's fetch of exactly that offset
//! is served from the present start. Any other fetch of an expired offset is out of range.
//!
//! A client is also told to begin at an offset when it reads a bookmark that was reset to the start.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use siphasher::sip::SipHasher13;
use tidelog_protocol::Offset;
use tidelog_storage::log::LogId;
use tokio::time::Instant;

const VALID_FOR: Duration = Duration::from_secs(10);
/// Past this many, the oldest is forgotten, and its client has to ask again.
const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(20_000).unwrap();

/// Some clients ask on one connection and fetch on another, so a client is known by its address and
/// a hash of its id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GivenStart {
    address: IpAddr,
    client_id: u64,
    log: LogId,
    offset: Offset,
}

impl GivenStart {
    pub fn new(address: IpAddr, client_id: &str, log: LogId, offset: Offset) -> GivenStart {
        let client_id = SipHasher13::new().hash(client_id.as_bytes());
        GivenStart { address, client_id, log, offset }
    }
}

pub struct GivenStarts(Mutex<LruCache<GivenStart, Instant>>);

impl Default for GivenStarts {
    fn default() -> GivenStarts {
        GivenStarts(Mutex::new(LruCache::sparse(MAX_REMEMBERED)))
    }
}

impl GivenStarts {
    pub fn remember(&self, start: GivenStart, now: Instant) {
        self.0.lock().put(start, now);
    }

    pub fn is_recent(&self, start: &GivenStart, now: Instant) -> bool {
        self.0.lock().peek(start).is_some_and(|given_at| now < *given_at + VALID_FOR)
    }
}
