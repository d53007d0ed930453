//! The catalog and the accounts, as the cluster's metadata holds them.
//!
//! To the controller they are keys and values with no meaning. Any node works out a change from its own
//! copy, and the change is accepted only if that copy was the latest.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// How many changes are remembered, so that one whose answer was lost can be sent again.
const REMEMBERED_CHANGES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RecordSet {
    Catalog,
    Accounts,
}

/// A key with its new value, or with `None` to delete it.
pub type Change = (Bytes, Option<Bytes>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Records {
    /// Rises with each record that is written.
    version: u64,
    /// Each key's value, and the version at which it was written.
    values: BTreeMap<Bytes, (u64, Bytes)>,
    recent_changes: VecDeque<Uuid>,
}

impl Records {
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Makes the next version higher than `version`.
    pub fn skip_to(&mut self, version: u64) {
        self.version = self.version.max(version);
    }

    pub fn apply(&mut self, (key, value): Change) {
        self.version += 1;
        match value {
            Some(value) => self.values.insert(key, (self.version, value)),
            None => self.values.remove(&key),
        };
    }

    /// The changes that turn `earlier` into this: deletions first, and the rest as they were made.
    pub fn changes_since(&self, earlier: &Records) -> Vec<Change> {
        let deleted = earlier.values.keys().filter(|key| !self.values.contains_key(*key));
        let mut written =
            Vec::from_iter(self.values.iter().filter(|(_, it)| it.0 > earlier.version));
        written.sort_by_key(|(_, (version, _))| *version);
        let written =
            written.into_iter().map(|(key, (_, value))| (key.clone(), Some(value.clone())));
        deleted.map(|key| (key.clone(), None)).chain(written).collect()
    }

    pub(crate) fn has_made(&self, change: Uuid) -> bool {
        self.recent_changes.contains(&change)
    }

    pub(crate) fn remember(&mut self, change: Uuid) {
        if self.recent_changes.len() == REMEMBERED_CHANGES {
            self.recent_changes.pop_front();
        }
        self.recent_changes.push_back(change);
    }
}
