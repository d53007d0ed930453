//! A producer's options.

use std::time::Duration;

use crate::Compression;

/// What an acknowledgement waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acks {
    /// The topic's durability: the fsync on a `sync` topic, and the write on an `async` one.
    #[default]
    All,
    /// Only the write, whatever the topic. It promises nothing about a power cut.
    None,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Options {
    pub acks: Acks,
    pub compression: Compression,
    pub linger: Duration,
    pub batch_bytes: usize,
    pub buffer_bytes: usize,
    pub refresh_interval: Duration,
    pub stop_on_failure: bool,
    pub idempotent: bool,
    pub delivery_timeout: Duration,
    pub transaction_timeout: Option<Duration>,
    pub is_transactional: bool,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            acks: Acks::All,
            compression: Compression::None,
            linger: Duration::ZERO,
            // With its envelope, a full batch then fits one HTTP/2 frame and a 1 MiB allocation.
            batch_bytes: (1 << 20) - 1024,
            buffer_bytes: 64 << 20,
            refresh_interval: Duration::from_secs(5),
            stop_on_failure: false,
            idempotent: true,
            delivery_timeout: Duration::from_secs(120),
            transaction_timeout: None,
            is_transactional: false,
        }
    }
}
