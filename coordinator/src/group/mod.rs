//! Consumer groups: their members and their bookmarks. A group exists while it has either.
//!
//! Each [`Group`] is a state machine of its own. A request is one [`Step`], which looks at the group
//! and writes the records that change it. All groups share one log, so a commit is checked against
//! its member's leases in the same step that stores it. `key` lists the kinds of record.
//!
//! | Layer                            | What it does                                              |
//! |----------------------------------|-----------------------------------------------------------|
//! | `assignment`                     | Chooses each member's partitions, and moves them safely   |
//! | `membership`                     | Joins, heartbeats and leaves: the native protocol         |
//! | `consumer`                       | Kafka's consumer protocol (KIP-848), over `membership`    |
//! | [`classic`]                      | Kafka's classic protocol, also in a mixed group           |
//! | `commit`, `pending` and `expiry` | Bookmarks, and what the passing of time does to a group   |

mod assignment;
mod bookmark;
pub mod classic;
mod classic_state;
mod commit;
mod consumer;
mod edits;
mod expiry;
mod indexes;
mod key;
mod member;
mod membership;
mod pending;
mod sessions;
mod state;
mod step;
mod subscription;
#[cfg(test)]
mod tests;

pub use bookmark::{Bookmark, Bookmarks, check_metadata};
pub use commit::Committer;
pub use consumer::ConsumerHeartbeat;
pub use member::{Member, MemberMetadata};
pub use membership::Heartbeat;
pub use sessions::Sessions;
pub use state::{Group, GroupState, ReplayedGroups, check_group_limit, check_name};
pub use step::{Step, StepOutput};
pub use subscription::{Subscription, TopicList};
