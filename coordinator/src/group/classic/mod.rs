//! Kafka's classic group protocol, in which the members' leader does the assigning.
//!
//! ```text
//!            a member comes, goes or changes         all have joined again
//! Stable ───────────────────────────────────▶ Joining ────────────────────▶ Syncing
//!    ▲                                                                         │
//!    └──────────────────── the leader sends the assignments ───────────────────┘
//! ```
//!
//! The broker does not look inside what members exchange, so any protocol type works. Every step is
//! stored, and a waiting call learns its answer by reading the state, so a restart can come anywhere.

mod consumer;
mod join;
mod round;
mod sync;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tidelog_protocol::{ErrorKind, Result};

pub use join::{Entered, Joined};
pub use sync::Synced;

use super::{Groups, Profile};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Classic {
    pub charter: Charter,
    /// By id.
    pub members: BTreeMap<String, Peer>,
}

/// What the members have in common.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Charter {
    #[prost(enumeration = "Phase", tag = "1")]
    pub phase: i32,
    #[prost(int32, tag = "2")]
    pub generation: i32,
    /// Such as `consumer` or `connect`.
    #[prost(string, tag = "3")]
    pub protocol_type: String,
    /// The one that the generation chose, such as `range`.
    #[prost(string, tag = "4")]
    pub protocol: String,
    #[prost(string, tag = "5")]
    pub leader: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Phase {
    Empty = 0,
    Joining = 1,
    Syncing = 2,
    Stable = 3,
}

/// A member of a classic group.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Peer {
    /// Empty if it has none.
    #[prost(string, tag = "1")]
    pub static_id: String,
    #[prost(string, tag = "2")]
    pub client_name: String,
    #[prost(string, tag = "3")]
    pub address: String,
    #[prost(uint32, tag = "4")]
    pub session_timeout_ms: u32,
    #[prost(uint32, tag = "5")]
    pub rebalance_timeout_ms: u32,
    /// In the order that it prefers them.
    #[prost(message, repeated, tag = "6")]
    pub protocols: Vec<Protocol>,
    /// The last generation that it was part of.
    #[prost(int32, tag = "7")]
    pub generation: i32,
    /// Whether it waits for the next one.
    #[prost(bool, tag = "8")]
    pub is_waiting: bool,
    #[prost(bytes = "bytes", tag = "9")]
    pub assignment: Bytes,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Protocol {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub metadata: Bytes,
}

/// Who a member says it is.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub group: String,
    pub id: String,
    pub static_id: String,
    pub generation: i32,
}

impl Peer {
    /// What it said for `protocol`, if it supports that.
    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|it| it.name == protocol).map(|it| &it.metadata)
    }

    /// Who it is, in the terms of the other protocols.
    pub fn profile(&self) -> Profile {
        let Peer { static_id, client_name, address, .. } = self.clone();
        Profile { static_id, client_name, address, ..Profile::default() }
    }

    fn session_timeout(&self) -> Duration {
        Duration::from_millis(self.session_timeout_ms.into())
    }
}

impl Classic {
    /// The id of the member that has this static id.
    fn holder_of(&self, static_id: &str) -> Option<&String> {
        let mut members = self.members.iter().filter(|_| !static_id.is_empty());
        members.find(|(_, peer)| peer.static_id == static_id).map(|(id, _)| id)
    }

    fn peer(&self, Identity { group, id, static_id, .. }: &Identity) -> Result<&Peer> {
        let peer =
            self.members.get(id).filter(|it| static_id.is_empty() || it.static_id == *static_id);
        peer.ok_or_else(|| match self.holder_of(static_id) {
            Some(_) => ErrorKind::MemberReplaced.because(format!(
                "another member has joined group {group:?} with the static id {static_id:?}"
            )),
            None => ErrorKind::MemberEvicted.because(format!("group {group:?} has no such member")),
        })
    }

    /// The member, if it is in the present generation.
    fn current_peer(&self, who: &Identity) -> Result<&Peer> {
        let (peer, generation) = (self.peer(who)?, self.charter.generation);
        if who.generation != generation {
            return Err(ErrorKind::StaleGeneration.because(format!(
                "group {:?} is in generation {generation}, not {}",
                who.group, who.generation
            )));
        }
        Ok(peer)
    }
}

static NONE: std::sync::LazyLock<Classic> = std::sync::LazyLock::new(Classic::default);

impl Groups {
    fn classic(&self, name: &str) -> &Classic {
        self.get(name).map_or(&NONE, |group| &group.classic)
    }
}

fn rebalancing(group: &str) -> tidelog_protocol::Error {
    ErrorKind::Rebalancing.because(format!("group {group:?} is rebalancing; join it again"))
}
