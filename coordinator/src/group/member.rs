//! A member of a group, and its record.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use prost::Message;
use tidelog_config::units::format_duration;
use tidelog_protocol::{ErrorKind, Result};
use uuid::Uuid;

use super::{Subscription, check_id};
use crate::state::Unreadable;
use tidelog_storage::log::LogId;

const SESSION_TIMEOUTS_MS: RangeInclusive<u32> = 100..=3_600_000;
const RELEASE_TIMEOUTS_MS: RangeInclusive<u32> = 100..=86_400_000;

/// What a member said of itself when it joined.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Profile {
    #[prost(message, required, tag = "1")]
    pub subscription: Subscription,
    /// Empty if it has none.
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
    /// Whether it speaks Kafka's consumer protocol, and so knows nothing of leases.
    #[prost(bool, tag = "7")]
    pub polls: bool,
    /// Whether it asked for Kafka's `range` assignor, which is used when most members have.
    #[prost(bool, tag = "8")]
    pub wants_ranges: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub profile: Profile,
    /// Names the present state of its assignment. No version is ever used twice.
    pub version: u64,
    /// Its first version. A lower one comes from an earlier member with the same id.
    pub joined_in: u64,
    /// A static member that has closed. It holds its leases, but reads nothing.
    pub away: bool,
    /// The partitions that it should have.
    pub target: BTreeSet<LogId>,
    /// The partitions that it has. No two members hold a lease on one.
    pub leases: BTreeMap<LogId, Lease>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    /// The version that granted it.
    pub id: u64,
    /// The version that asked for it back.
    pub revoked_in: Option<u64>,
}

impl Profile {
    pub(super) fn check(&self) -> Result<()> {
        if !self.polls && self.subscription == Subscription::default() {
            return Err(ErrorKind::InvalidArgument
                .because("a member must subscribe to a topic or a pattern"));
        }
        self.subscription.check()?;
        for (what, text) in
            [("a static id", &self.static_id), ("a client's name", &self.client_name)]
        {
            if !text.is_empty() {
                check_id(what, text)?;
            }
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

    /// Who the member with this id is, for an operator.
    pub(super) fn describe(&self, id: &str) -> String {
        let id = if self.static_id.is_empty() { id } else { &self.static_id };
        match &*self.client_name {
            "" => format!("{id:?} at {}", self.address),
            name => format!("{id:?} ({name:?} at {})", self.address),
        }
    }
}

impl Member {
    /// The partitions that it may read, with their leases.
    pub fn assigned(&self) -> impl Iterator<Item = (LogId, u64)> {
        let current = self.leases.iter().filter(|(_, lease)| lease.revoked_in.is_none());
        current.map(|(log, lease)| (*log, lease.id))
    }

    /// The partitions that it should give up, with the versions that said so.
    pub fn finishing(&self) -> impl Iterator<Item = (LogId, u64)> {
        self.leases.iter().filter_map(|(log, lease)| Some((*log, lease.revoked_in?)))
    }

    /// Whether part of its target is still to be granted.
    pub fn expects_more(&self) -> bool {
        self.assigned().count() < self.target.len()
    }

    pub(super) fn to_record(&self) -> impl Message + use<> {
        let share = |log: &LogId, lease: Option<&Lease>| Share {
            topic: log.topic.as_bytes().to_vec(),
            partition: log.partition,
            lease: lease.map_or(0, |lease| lease.id),
            revoked_in: lease.and_then(|lease| lease.revoked_in),
        };
        Record {
            profile: self.profile.clone(),
            version: self.version,
            joined_in: self.joined_in,
            away: self.away,
            target: self.target.iter().map(|log| share(log, None)).collect(),
            leases: self.leases.iter().map(|(log, lease)| share(log, Some(lease))).collect(),
        }
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Member, Unreadable> {
        let Record { profile, version, joined_in, away, target, leases } =
            Record::decode(bytes).map_err(Unreadable::because)?;
        let lease = |it: &Share| Ok((it.log()?, Lease { id: it.lease, revoked_in: it.revoked_in }));
        let target = target.iter().map(Share::log).collect::<Result<_, _>>()?;
        let leases = leases.iter().map(lease).collect::<Result<_, _>>()?;
        Ok(Member { profile, version, joined_in, away, target, leases })
    }
}

#[derive(prost::Message)]
struct Record {
    #[prost(message, required, tag = "1")]
    profile: Profile,
    #[prost(uint64, tag = "2")]
    version: u64,
    #[prost(uint64, tag = "3")]
    joined_in: u64,
    #[prost(bool, tag = "4")]
    away: bool,
    #[prost(message, repeated, tag = "5")]
    target: Vec<Share>,
    #[prost(message, repeated, tag = "6")]
    leases: Vec<Share>,
}

#[derive(prost::Message)]
struct Share {
    #[prost(bytes = "vec", tag = "1")]
    topic: Vec<u8>,
    #[prost(uint32, tag = "2")]
    partition: u32,
    #[prost(uint64, tag = "3")]
    lease: u64,
    #[prost(uint64, optional, tag = "4")]
    revoked_in: Option<u64>,
}

impl Share {
    fn log(&self) -> Result<LogId, Unreadable> {
        let topic = Uuid::from_slice(&self.topic).map_err(Unreadable::because)?;
        Ok(LogId { topic, partition: self.partition })
    }
}
