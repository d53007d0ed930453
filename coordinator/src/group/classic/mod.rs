//! Kafka's classic group protocol, in which one of the members, the leader, assigns the partitions.
//!
//! ```text
//!            a member comes, goes or changes         all have joined again
//! Stable ───────────────────────────────────▶ Joining ────────────────────▶ Syncing
//!    ▲                                                                         │
//!    └──────────────────── the leader sends the assignments ───────────────────┘
//! ```
//!
//! The broker only passes on what the members exchange, so any protocol type works. Every step is
//! stored, and a waiting call learns its answer by reading the state, so a restart can come anywhere.
//!
//! While the group also has members of another protocol, the broker assigns to all: see `migration`.

mod join;
mod migration;
mod new_ids;
mod rebalance;
mod sync;

pub use super::classic_state::{
    ClassicGroup, ClassicMember, ClassicMetadata, Identity, Phase, Protocol, embedded,
};
pub use join::{JoinOutcome, JoinReply, MemberSubscription};
pub use new_ids::NewMemberIds;
pub use sync::SyncReply;
