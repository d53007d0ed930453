//! All of a consumer's cursors. A cursor keeps its index for as long as its partition is read.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::cursor::{Cursor, Tag};
use super::position::TopicRef;

#[derive(Debug, Default)]
pub(super) struct Cursors {
    slots: Vec<Option<Cursor>>,
    /// The last tag of each empty slot. The slot's next cursor counts on from it, so that no tag
    /// repeats.
    vacant: Vec<Tag>,
    by_name: BTreeMap<String, BTreeMap<u32, usize>>,
}

impl Cursors {
    pub fn iter(&self) -> impl Iterator<Item = &Cursor> {
        self.slots.iter().flatten()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Cursor> {
        self.slots.iter_mut().flatten()
    }

    pub fn find(&self, topic: &str, partition: u32) -> Option<usize> {
        self.by_name.get(topic)?.get(&partition).copied()
    }

    /// The cursor that still wants a reply with this tag.
    pub fn expecting(&self, tag: Tag) -> Option<usize> {
        self.slots.get(tag.index())?.as_ref()?.expects(tag).then_some(tag.index())
    }

    /// Adds a cursor at the partition's start. Returns `None` if the partition already has a
    /// cursor.
    pub fn add(&mut self, topic: &Arc<TopicRef>, partition: u32) -> Option<&mut Cursor> {
        if self.find(&topic.name, partition).is_some() {
            return None;
        }
        let tag = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            Tag(self.slots.len() as u64 - 1)
        });
        self.by_name.entry(topic.name.clone()).or_default().insert(partition, tag.index());
        Some(self.slots[tag.index()].insert(Cursor::new(tag, Arc::clone(topic), partition)))
    }

    pub fn remove(&mut self, index: usize) -> Cursor {
        let cursor = self.slots[index].take().expect("the index was just found");
        let partitions = self.by_name.get_mut(&cursor.topic.name).expect("it was added");
        partitions.remove(&cursor.partition);
        if partitions.is_empty() {
            self.by_name.remove(&cursor.topic.name);
        }
        self.vacant.push(cursor.tag());
        cursor
    }
}

impl Index<usize> for Cursors {
    type Output = Cursor;

    fn index(&self, index: usize) -> &Cursor {
        self.slots[index].as_ref().expect("no index outlives its cursor")
    }
}

impl IndexMut<usize> for Cursors {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut Cursor {
        self.slots[index].as_mut().expect("no index outlives its cursor")
    }
}
