//! A member to which the broker assigns partitions, and its record.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use prost::Message;
use tidelog_config::units::format_duration;
use tidelog_protocol::{ErrorKind, Result};
use tidelog_storage::log::LogId;
use uuid::Uuid;

use super::subscription::Subscription;
use crate::catalog::check_id;
use crate::state::Unreadable;

pub(super) const SESSION_TIMEOUTS_MS: RangeInclusive<u32> = 100..=3_600_000;
pub(super) const RELEASE_TIMEOUTS_MS: RangeInclusive<u32> = 100..=86_400_000;

/// What a member said of itself when it joined.
#[derive(Clone, PartialEq, prost::Message)]
pub struct MemberMetadata {
    #[prost(message, required, tag = "1")]
    pub subscription: Subscription,
    /// Empty if the member has none.
    #[prost(string, tag = "2")]
    pub static_id: String,
    #[prost(string, tag = "3")]
    pub client_name: String,
    #[prost(string, tag = "4")]
    pub address: String,
    #[prost(uint32, tag = "5")]
    pub session_timeout_ms: u32,
    #[prost(uint32, tag = "6")]
    pub release_timeout_ms: u32,
    /// Whether the member speaks one of Kafka's protocols, and so knows nothing of leases.
    #[prost(bool, tag = "7")]
    pub is_kafka: bool,
    /// Whether the member asked for Kafka's `range` assignor, which is used when most members have.
    #[prost(bool, tag = "8")]
    pub prefers_range: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub metadata: MemberMetadata,
    /// Identifies the present state of the member's assignment. A group never uses a version twice.
    pub version: u64,
    /// The member's first version. A lower one comes from an earlier member with the same id.
    pub joined_in: u64,
    /// Whether this is a static member that has closed. It holds its leases, but reads nothing.
    pub is_away: bool,
    /// Whether the group has postponed computing the targets, so that this one may be out of date.
    pub awaits_target: bool,
    /// The partitions that the member should have.
    pub target: BTreeSet<LogId>,
    /// The partitions that the member has. A partition is granted only while nobody holds it.
    pub leases: BTreeMap<LogId, Lease>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    /// The version that granted the lease.
    pub id: u64,
    /// The version that asked for the partition back.
    pub revoked_in: Option<u64>,
}

impl MemberMetadata {
    pub(super) fn check(&self) -> Result<()> {
        if !self.is_kafka && self.subscription == Subscription::default() {
            return Err(ErrorKind::InvalidArgument
                .because("a member must subscribe to a topic or a pattern"));
        }
        self.subscription.check()?;
        let texts = [("a static id", &self.static_id), ("a client's name", &self.client_name)];
        for (what, text) in texts.into_iter().filter(|(_, text)| !text.is_empty()) {
            check_id(what, text)?;
        }
        for (what, ms, range) in [
            ("session", self.session_timeout_ms, SESSION_TIMEOUTS_MS),
            ("release", self.release_timeout_ms, RELEASE_TIMEOUTS_MS),
        ] {
            if !range.contains(&ms) {
                let [least, most, given] = [*range.start(), *range.end(), ms]
                    .map(|ms| format_duration(Duration::from_millis(ms.into())));
                return Err(ErrorKind::InvalidArgument
                    .because(format!("a {what} timeout is {least} to {most}, not {given}")));
            }
        }
        Ok(())
    }

    pub fn session_timeout(&self) -> Duration {
        Duration::from_millis(self.session_timeout_ms.into())
    }

    pub(super) fn release_timeout(&self) -> Duration {
        Duration::from_millis(self.release_timeout_ms.into())
    }

    /// Describes the member for an operator.
    pub(super) fn describe(&self, id: &str) -> String {
        let id = if self.static_id.is_empty() { id } else { &self.static_id };
        match &*self.client_name {
            "" => format!("{id:?} at {}", self.address),
            name => format!("{id:?} ({name:?} at {})", self.address),
        }
    }
}

impl Member {
    /// The partitions that the member may read, with the ids of their leases.
    pub fn assigned(&self) -> impl Iterator<Item = (LogId, u64)> {
        let current = self.leases.iter().filter(|(_, lease)| lease.revoked_in.is_none());
        current.map(|(log, lease)| (*log, lease.id))
    }

    /// The partitions that the member must give up, with the versions that revoked them.
    pub fn finishing(&self) -> impl Iterator<Item = (LogId, u64)> {
        self.leases.iter().filter_map(|(log, lease)| Some((*log, lease.revoked_in?)))
    }

    /// Whether more partitions may be on their way to the member.
    pub fn expects_more(&self) -> bool {
        self.awaits_target || self.assigned().count() < self.target.len()
    }

    pub(super) fn into_record(self) -> impl Message {
        let encode = |log: &LogId, lease: Option<&Lease>| PartitionRecord {
            topic: log.topic.as_bytes().to_vec(),
            partition: log.partition,
            lease: lease.map_or(0, |lease| lease.id),
            revoked_in: lease.and_then(|lease| lease.revoked_in),
        };
        MemberRecord {
            metadata: self.metadata,
            version: self.version,
            joined_in: self.joined_in,
            is_away: self.is_away,
            awaits_target: self.awaits_target,
            target: self.target.iter().map(|log| encode(log, None)).collect(),
            leases: self.leases.iter().map(|(log, lease)| encode(log, Some(lease))).collect(),
        }
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Member, Unreadable> {
        let MemberRecord { metadata, version, joined_in, is_away, awaits_target, target, leases } =
            MemberRecord::decode(bytes).map_err(Unreadable::because)?;
        let lease = |it: &PartitionRecord| {
            Ok((it.log()?, Lease { id: it.lease, revoked_in: it.revoked_in }))
        };
        let target = target.iter().map(PartitionRecord::log).collect::<Result<_, _>>()?;
        let leases = leases.iter().map(lease).collect::<Result<_, _>>()?;
        Ok(Member { metadata, version, joined_in, is_away, awaits_target, target, leases })
    }
}

#[derive(prost::Message)]
struct MemberRecord {
    #[prost(message, required, tag = "1")]
    metadata: MemberMetadata,
    #[prost(uint64, tag = "2")]
    version: u64,
    #[prost(uint64, tag = "3")]
    joined_in: u64,
    #[prost(bool, tag = "4")]
    is_away: bool,
    #[prost(message, repeated, tag = "5")]
    target: Vec<PartitionRecord>,
    #[prost(message, repeated, tag = "6")]
    leases: Vec<PartitionRecord>,
    #[prost(bool, tag = "7")]
    awaits_target: bool,
}

#[derive(prost::Message)]
struct PartitionRecord {
    #[prost(bytes = "vec", tag = "1")]
    topic: Vec<u8>,
    #[prost(uint32, tag = "2")]
    partition: u32,
    #[prost(uint64, tag = "3")]
    lease: u64,
    #[prost(uint64, optional, tag = "4")]
    revoked_in: Option<u64>,
}

impl PartitionRecord {
    fn log(&self) -> Result<LogId, Unreadable> {
        let topic = Uuid::from_slice(&self.topic).map_err(Unreadable::because)?;
        Ok(LogId { topic, partition: self.partition })
    }
}
