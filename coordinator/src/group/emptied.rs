//! When each group lost its last member, which is when its bookmarks begin to age.
//!
//! The time is stored in the same step as the member's removal, so that it outlasts a restart. It
//! does not keep a group in being, and is deleted soon after its group.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use tidelog_protocol::Timestamp;

use super::{Group, Key, Turn};
use crate::state::{Changes, Unreadable};

/// The most times that one step deletes.
const MAX_DELETED: usize = 256;

#[derive(Default)]
pub(super) struct EmptiedTimes {
    by_group: BTreeMap<String, Timestamp>,
    /// The groups that have a time, and no longer exist.
    left_over: BTreeSet<String>,
}

#[derive(prost::Message)]
struct Record {
    #[prost(int64, tag = "1")]
    time: i64,
}

impl EmptiedTimes {
    pub fn get(&self, group: &str) -> Option<Timestamp> {
        self.by_group.get(group).copied()
    }

    pub fn apply(&mut self, group: &str, value: Option<&[u8]>) -> Result<(), Unreadable> {
        match value.map(Record::decode).transpose().map_err(Unreadable::because)? {
            Some(Record { time }) => self.by_group.insert(group.to_owned(), Timestamp(time)),
            None => self.by_group.remove(group),
        };
        Ok(())
    }

    /// Must follow each of a group's records.
    pub fn note_group(&mut self, group: &str, exists: bool) {
        if !exists && self.by_group.contains_key(group) {
            self.left_over.insert(group.to_owned());
        } else {
            self.left_over.remove(group);
        }
    }

    pub fn delete_left_over(&self, changes: &mut Changes) {
        for group in self.left_over.iter().take(MAX_DELETED) {
            changes.delete(&Key::Emptied.encode(group));
        }
    }
}

/// Stores that the group's last member leaves in this turn. A group with no bookmarks needs no
/// time, since any that it gets will have a later commit.
pub(super) fn record(name: &str, group: Option<&Group>, turn: &mut Turn) {
    if group.is_some_and(|it| !it.bookmarks.is_empty() || !it.pending.is_empty()) {
        turn.changes.put(&Key::Emptied.encode(name), &Record { time: turn.time_of_day.0 });
    }
}
