//! A queue's name, topic and settings.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use serde::{Deserialize, Serialize};
use tidelog_config::units::format_duration;
use tidelog_protocol::{ErrorKind, Result};
use uuid::Uuid;

use crate::catalog::check_name;

/// With its prefix, this is the longest name of a topic.
const MAX_NAME_LEN: usize = 245;
const LEASES: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(12);
const BACKOFFS: RangeInclusive<Duration> = Duration::ZERO..=Duration::from_hours(24);
const MAX_ATTEMPTS: u32 = 1_000_000;
/// The pause before another attempt stops doubling at this.
const MAX_GROWN_BACKOFF: Duration = Duration::from_mins(15);

#[derive(Clone, PartialEq, Message)]
pub struct QueueDef {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub topic: String,
    #[prost(bytes = "bytes", tag = "3")]
    topic_id: Bytes,
    #[prost(uint64, tag = "4")]
    pub lease_ms: u64,
    #[prost(uint32, tag = "5")]
    pub max_attempts: u32,
    /// The pause after the first attempt.
    #[prost(uint64, tag = "6")]
    pub backoff_ms: u64,
    /// Whether the records of one key are delivered one after another.
    #[prost(bool, tag = "7")]
    pub is_ordered: bool,
    #[prost(string, tag = "8")]
    pub filter: String,
}

/// The settings that can be changed. Each that is `None` stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QueueChange {
    pub lease: Option<Duration>,
    pub max_attempts: Option<u32>,
    pub backoff: Option<Duration>,
    pub filter: Option<String>,
}

pub fn dead_letter_topic(queue: &str) -> String {
    format!("dlq.{queue}")
}

impl QueueDef {
    /// A queue with the default settings.
    pub fn new(name: &str, topic: &str, topic_id: Uuid, is_ordered: bool) -> Result<QueueDef> {
        let refuse = |why| Err(ErrorKind::InvalidArgument.because(why));
        if name.len() > MAX_NAME_LEN {
            return refuse(format!("a queue's name has at most {MAX_NAME_LEN} bytes"));
        }
        if check_name(name).is_err() {
            return refuse(format!(
                "{name:?} cannot be a queue's name: use ASCII letters, digits, '.', '_' and '-'"
            ));
        }
        if topic == dead_letter_topic(name) {
            return refuse(format!("queue {name:?} cannot read its own dead letters, {topic:?}"));
        }
        Ok(QueueDef {
            name: name.to_owned(),
            topic: topic.to_owned(),
            topic_id: Bytes::copy_from_slice(topic_id.as_bytes()),
            lease_ms: 30_000,
            max_attempts: 5,
            backoff_ms: 1000,
            is_ordered,
            filter: String::new(),
        })
    }

    /// The caller has checked the filter.
    pub fn changed(mut self, change: &QueueChange) -> Result<QueueDef> {
        if let Some(lease) = change.lease {
            self.lease_ms = millis_within("lease", lease, LEASES)?;
        }
        if let Some(backoff) = change.backoff {
            self.backoff_ms = millis_within("backoff", backoff, BACKOFFS)?;
        }
        self.max_attempts = change.max_attempts.unwrap_or(self.max_attempts);
        if !(1..=MAX_ATTEMPTS).contains(&self.max_attempts) {
            let why = format!("a queue makes from 1 to {MAX_ATTEMPTS} attempts at a record");
            return Err(ErrorKind::InvalidSetting.because(why));
        }
        self.filter = change.filter.clone().unwrap_or(self.filter);
        Ok(self)
    }

    pub fn topic_id(&self) -> Uuid {
        Uuid::from_slice(&self.topic_id).unwrap_or_default()
    }

    pub fn lease(&self) -> Duration {
        Duration::from_millis(self.lease_ms)
    }

    /// How long a record waits after this many attempts have failed.
    pub(super) fn backoff_after(&self, attempts: u32) -> Duration {
        let first = Duration::from_millis(self.backoff_ms);
        let grown = first.saturating_mul(2_u32.saturating_pow(attempts.saturating_sub(1)));
        grown.min(MAX_GROWN_BACKOFF.max(first))
    }
}

fn millis_within(what: &str, value: Duration, range: RangeInclusive<Duration>) -> Result<u64> {
    if range.contains(&value) {
        return Ok(value.as_millis() as u64);
    }
    let [least, most, given] = [*range.start(), *range.end(), value].map(format_duration);
    let why = format!("a queue's {what} is from {least} to {most}, not {given}");
    Err(ErrorKind::InvalidSetting.because(why))
}
