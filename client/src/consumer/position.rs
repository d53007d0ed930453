//! The topic that a consumer reads, and its position there.

use std::sync::Arc;

use crate::{Bookmark, Offset, Topic};

/// A topic's name and id. The id distinguishes it from a later topic of the same name.
#[derive(Debug, Default)]
pub(super) struct TopicRef {
    pub name: String,
    pub id: String,
}

impl TopicRef {
    pub fn of(topic: &Topic) -> Arc<TopicRef> {
        Arc::new(TopicRef { name: topic.name.clone(), id: topic.id.clone() })
    }

    pub fn bookmark(&self, partition: u32, position: FetchPosition, lease: u64) -> Bookmark {
        let bookmark = Bookmark::new(&self.name, partition, position.offset);
        Bookmark { epoch: position.epoch, topic_id: self.id.clone(), lease, ..bookmark }
    }
}

/// The next offset to read, and the epoch that it was learned in, or 0 if that is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FetchPosition {
    pub offset: Offset,
    pub epoch: u64,
}

impl From<&Bookmark> for FetchPosition {
    fn from(bookmark: &Bookmark) -> FetchPosition {
        FetchPosition { offset: bookmark.offset, epoch: bookmark.epoch }
    }
}
