//! Consumer groups' bookmarks. A group exists while it has one.
//!
//! | Record's key                                       | Record's value          |
//! |----------------------------------------------------|-------------------------|
//! | 1, topic UUID, partition u32 (big-endian), group   | A [`Bookmark`], or null |

use std::collections::BTreeMap;

use bytes::Buf;
use prost::Message;
use tidelog_config::nearest;
use tidelog_protocol::{ErrorKind, Result};
use uuid::Uuid;

use crate::log::LogId;
use crate::partition::{Changes, Replay, Unreadable};

const KIND_BOOKMARK: u8 = 1;
const MAX_NAME_LEN: usize = 255;
const MAX_METADATA_LEN: usize = 4096;
/// How many names a wrong one is compared with, so that a mistake stays cheap.
const MAX_SUGGESTIONS_TRIED: usize = 10_000;
/// The most bookmarks that one sweep deletes.
const MAX_SWEPT: usize = 10_000;

/// A group's place in one partition.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Bookmark {
    /// The next offset to read.
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    /// The partition's epoch when the offset was read.
    #[prost(uint64, tag = "2")]
    pub epoch: u64,
    #[prost(string, tag = "3")]
    pub metadata: String,
    #[prost(int64, tag = "4")]
    pub commit_time: i64,
}

pub type Bookmarks = BTreeMap<LogId, Bookmark>;

#[derive(Default)]
pub struct Groups(BTreeMap<String, Bookmarks>);

impl Groups {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&String, &Bookmarks)> {
        self.0.iter()
    }

    pub fn get(&self, group: &str) -> Option<&Bookmarks> {
        self.0.get(group)
    }

    pub fn existing(&self, group: &str) -> Result<&Bookmarks> {
        check_name(group)?;
        self.get(group).ok_or_else(|| {
            let known = self.0.keys().take(MAX_SUGGESTIONS_TRIED).map(String::as_str);
            let advice = nearest(group, known).map(|other| format!("; did you mean {other:?}?"));
            let advice = advice.unwrap_or_default();
            ErrorKind::GroupNotFound.because(format!("group {group:?} does not exist{advice}"))
        })
    }

    pub fn commit(
        &self,
        group: &str,
        bookmarks: &Bookmarks,
        max_groups: usize,
        changes: &mut Changes,
    ) -> Result<()> {
        check_name(group)?;
        if self.0.len() >= max_groups && !self.0.contains_key(group) {
            return Err(ErrorKind::LimitReached.because(format!(
                "cannot add group {group:?}: limits.groups is {max_groups}; delete some that are not used"
            )));
        }
        for (log, bookmark) in bookmarks {
            let len = bookmark.metadata.len();
            if len > MAX_METADATA_LEN {
                return Err(ErrorKind::InvalidArgument.because(format!(
                    "a bookmark's metadata has at most {MAX_METADATA_LEN} bytes, not {len}"
                )));
            }
            changes.put(&key(group, *log), bookmark);
        }
        Ok(())
    }

    /// Deletes the group's bookmarks on the topics that are `chosen`.
    pub fn delete(
        &self,
        group: &str,
        chosen: impl Fn(Uuid) -> bool,
        changes: &mut Changes,
    ) -> Result<()> {
        let logs = self.existing(group)?.keys().filter(|log| chosen(log.topic));
        logs.for_each(|log| changes.delete(&key(group, *log)));
        Ok(())
    }

    /// Deletes bookmarks that are `doomed`, in any group, and tells whether there may be more.
    pub fn sweep(&self, doomed: impl Fn(LogId, &Bookmark) -> bool, changes: &mut Changes) -> bool {
        let all = self.0.iter().flat_map(|(group, each)| each.iter().map(move |one| (group, one)));
        for (group, (log, _)) in all.filter(|(_, (log, one))| doomed(**log, one)).take(MAX_SWEPT) {
            changes.delete(&key(group, *log));
        }
        changes.len() >= MAX_SWEPT
    }
}

impl Replay for Groups {
    fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Unreadable> {
        let (log, group) = parse_key(key).ok_or_else(|| Unreadable::because("an unknown key"))?;
        match value {
            Some(value) => {
                let bookmark = Bookmark::decode(value).map_err(Unreadable::because)?;
                self.0.entry(group.to_owned()).or_default().insert(log, bookmark);
            }
            None => {
                if let Some(bookmarks) = self.0.get_mut(group) {
                    bookmarks.remove(&log);
                    if bookmarks.is_empty() {
                        self.0.remove(group);
                    }
                }
            }
        }
        Ok(())
    }
}

pub fn check_name(group: &str) -> Result<()> {
    let message = match group.len() {
        0 => "a group's name cannot be empty".to_owned(),
        len if len > MAX_NAME_LEN => {
            format!("a group's name has at most {MAX_NAME_LEN} bytes, not {len}")
        }
        _ if group.contains(char::is_control) => {
            format!("{group:?} cannot be a group's name: it has a control character")
        }
        _ => return Ok(()),
    };
    Err(ErrorKind::InvalidArgument.because(message))
}

fn key(group: &str, log: LogId) -> Vec<u8> {
    let partition = log.partition.to_be_bytes();
    [&[KIND_BOOKMARK][..], log.topic.as_bytes(), &partition, group.as_bytes()].concat()
}

fn parse_key(key: &[u8]) -> Option<(LogId, &str)> {
    let mut rest = key.strip_prefix(&[KIND_BOOKMARK])?;
    let topic = Uuid::from_u128(rest.try_get_u128().ok()?);
    let partition = rest.try_get_u32().ok()?;
    Some((LogId { topic, partition }, str::from_utf8(rest).ok()?))
}
