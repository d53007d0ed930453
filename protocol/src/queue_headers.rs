//! The headers that mean something to a queue. Any producer can set the first three, and a queue adds the
//! others to each dead letter. All of their values are text.

/// How long after its append a record is first delivered, such as `30s`.
pub const DELAY: &str = "tidelog-delay";
/// When a record is first delivered, in RFC 3339, or as seconds or milliseconds since 1970.
pub const DELIVER_AT: &str = "tidelog-deliver-at";
/// How long after its append a record is no longer delivered, such as `1h`.
pub const TTL: &str = "tidelog-ttl";

/// The topic that a dead letter was read from.
pub const ORIGIN_TOPIC: &str = "tidelog-origin-topic";
/// Its partition there.
pub const ORIGIN_PARTITION: &str = "tidelog-origin-partition";
/// Its offset there.
pub const ORIGIN_OFFSET: &str = "tidelog-origin-offset";
/// How often it was delivered.
pub const ATTEMPTS: &str = "tidelog-attempts";
/// Present if the record had left its topic before it could be copied, so that the letter has only headers.
pub const RECORD_GONE: &str = "tidelog-record-gone";
/// Why its last attempt failed.
pub const ERROR: &str = "tidelog-error";
