//! The ids that newcomers have been given, and have not joined with yet.
//!
//! From version 4 of JoinGroup on, a newcomer is first told its id and then joins with it. So a
//! client that repeats its first request does not leave members behind. These ids are not stored.

use std::collections::BTreeMap;
use std::time::Duration;

use tidelog_protocol::{ErrorKind, Result};

const MAX_IDS: usize = 100_000;
const TIME_TO_JOIN: Duration = Duration::from_secs(60);

/// When each id was given out, by group and id. One of these serves all groups.
#[derive(Default)]
pub struct NewMemberIds(BTreeMap<(String, String), Duration>);

impl NewMemberIds {
    pub fn add(&mut self, group: &str, id: &str, now: Duration) -> Result<()> {
        if self.0.len() >= MAX_IDS {
            return Err(ErrorKind::Unavailable.because("too many members are joining at once"));
        }
        self.0.insert((group.to_owned(), id.to_owned()), now);
        Ok(())
    }

    /// Returns true if the id was given out for this group, and has not been used.
    pub fn take(&mut self, group: &str, id: &str) -> bool {
        self.0.remove(&(group.to_owned(), id.to_owned())).is_some()
    }

    pub fn expire(&mut self, now: Duration) {
        self.0.retain(|_, given_at| now < *given_at + TIME_TO_JOIN);
    }
}
