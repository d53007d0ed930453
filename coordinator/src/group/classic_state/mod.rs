//! The stored state of a group's classic members. [`classic`](super::classic) holds the protocol
//! that changes it.

pub mod embedded;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;

use super::member::MemberMetadata;
use embedded::TopicPartitions;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClassicGroup {
    pub metadata: ClassicMetadata,
    /// By id.
    pub members: BTreeMap<String, ClassicMember>,
}

/// What the members have in common.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ClassicMetadata {
    #[prost(enumeration = "Phase", tag = "1")]
    pub phase: i32,
    #[prost(int32, tag = "2")]
    pub generation: i32,
    /// Such as `consumer` or `connect`.
    #[prost(string, tag = "3")]
    pub protocol_type: String,
    /// The protocol that this generation has elected, such as `range`.
    #[prost(string, tag = "4")]
    pub protocol: String,
    #[prost(string, tag = "5")]
    pub leader: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Phase {
    /// The group has no members, or the broker assigns to them.
    Empty = 0,
    Joining = 1,
    Syncing = 2,
    Stable = 3,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ClassicMember {
    /// Empty if the member has none.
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
    /// In the member's order of preference.
    #[prost(message, repeated, tag = "6")]
    pub protocols: Vec<Protocol>,
    /// The last generation that the member was part of, or 0 for a newcomer.
    #[prost(int32, tag = "7")]
    pub generation: i32,
    /// Whether the member waits for the next generation.
    #[prost(bool, tag = "8")]
    pub is_waiting: bool,
    #[prost(bytes = "bytes", tag = "9")]
    pub assignment: Bytes,
    /// The user who joined. The broker assigns to the member only topics that this user may read.
    #[prost(string, tag = "10")]
    pub user: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Protocol {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub metadata: Bytes,
}

/// Who the sender of a request says that it is.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub id: String,
    pub static_id: String,
    pub generation: i32,
}

impl ClassicMetadata {
    pub(super) fn next_generation(&self) -> i32 {
        self.generation.checked_add(1).unwrap_or(1)
    }
}

impl ClassicMember {
    /// The protocol with this name, if the member supports it.
    pub fn protocol(&self, name: &str) -> Option<&Protocol> {
        self.protocols.iter().find(|protocol| protocol.name == name)
    }

    pub(super) fn protocol_names(&self) -> BTreeSet<&str> {
        self.protocols.iter().map(|protocol| &*protocol.name).collect()
    }

    /// Who the member is, in the terms of the other protocols. The subscription is left empty.
    pub fn to_metadata(&self) -> MemberMetadata {
        MemberMetadata {
            static_id: self.static_id.clone(),
            client_name: self.client_name.clone(),
            address: self.address.clone(),
            ..MemberMetadata::default()
        }
    }

    pub(super) fn session_timeout(&self) -> Duration {
        Duration::from_millis(self.session_timeout_ms.into())
    }
}

impl ClassicGroup {
    /// Whether the members are consumers, so that the broker can read what they exchange.
    pub fn has_consumers(&self) -> bool {
        self.metadata.protocol_type == embedded::PROTOCOL_TYPE
    }

    /// The topics that a member subscribes to, or none if that cannot be read.
    pub fn subscription(&self, member: &ClassicMember) -> Vec<String> {
        let protocol = member.protocols.first().filter(|_| self.has_consumers());
        protocol.and_then(|it| embedded::subscribed_topics(&it.metadata)).unwrap_or_default()
    }

    /// The partitions that a member was last assigned, or none if that cannot be read.
    pub fn assignment(&self, member: &ClassicMember) -> Vec<TopicPartitions> {
        let assignment = embedded::Assignment::decode(&member.assignment);
        assignment.filter(|_| self.has_consumers()).unwrap_or_default().partitions
    }

    /// The protocol that a member uses: the elected one if it supports that, or else its first.
    pub(super) fn protocol_of<'m>(&self, member: &'m ClassicMember) -> Option<&'m Protocol> {
        member.protocol(&self.metadata.protocol).or(member.protocols.first())
    }

    /// The group's metadata as one member sees it. While the broker assigns, each member has a
    /// generation and a protocol of its own.
    pub(super) fn metadata_for(&self, member: &ClassicMember) -> ClassicMetadata {
        let protocol = self.protocol_of(member).map(|it| it.name.clone()).unwrap_or_default();
        ClassicMetadata { generation: member.generation, protocol, ..self.metadata.clone() }
    }
}
