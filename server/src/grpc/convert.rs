//! Converts the messages that several services use.

use tidelog_broker::{ReadFrom, Topic};
use tidelog_coordinator::group;
use tidelog_proto::v1::{Bookmark, Position};

pub fn decode_from(position: Option<Position>) -> ReadFrom {
    let position = position.unwrap_or_default();
    ReadFrom { epoch: position.epoch, position: position.into(), ..ReadFrom::default() }
}

pub fn encode_bookmark(topic: &Topic, partition: u32, bookmark: group::Bookmark) -> Bookmark {
    Bookmark {
        topic: topic.def.name().to_owned(),
        partition,
        offset: bookmark.offset,
        epoch: bookmark.epoch,
        metadata: bookmark.metadata,
        commit_time: bookmark.commit_time,
        topic_id: topic.def.id.to_string(),
        lease: 0,
    }
}
