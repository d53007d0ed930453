//! All of a consumer's cursors, and the look-ups that place them to begin with.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::cursor::{Bound, Cursor, Place};
use crate::{Admin, ErrorKind, PartitionOffset, Position, Result, Source, Topic};

/// A cursor keeps its index for good.
#[derive(Debug, Default)]
pub(super) struct Cursors {
    all: Vec<Cursor>,
    by_name: BTreeMap<String, BTreeMap<u32, usize>>,
}

impl Cursors {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Cursor> {
        self.all.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Cursor> {
        self.all.iter_mut()
    }

    pub fn find(&self, topic: &str, partition: u32) -> Option<usize> {
        self.by_name.get(topic)?.get(&partition).copied()
    }

    /// Adds a cursor at the partition's start, unless it has one.
    pub fn add(&mut self, topic: &Arc<Topic>, partition: u32) -> Option<&mut Cursor> {
        if self.find(&topic.name, partition).is_some() {
            return None;
        }
        let index = self.all.len();
        self.by_name.entry(topic.name.clone()).or_default().insert(partition, index);
        self.all.push(Cursor::new(index, Arc::clone(topic), partition));
        self.all.last_mut()
    }

    /// Adds a cursor for each partition of `source`, which reads `topic`.
    pub async fn add_source(
        &mut self,
        admin: &Admin,
        topic: &Arc<Topic>,
        source: &Source,
        group: Option<&str>,
    ) -> Result<()> {
        let partitions = match source.partitions.last() {
            None => (0..topic.partitions).collect(),
            Some(&last) if last >= topic.partitions => return Err(topic.no_such_partition(last)),
            Some(_) => source.partitions.clone(),
        };
        let name = topic.name.as_str();
        let bookmarks = match group {
            Some(group) => bookmarks(admin, group, name).await?,
            None => HashMap::new(),
        };
        let starts = match source.from {
            Some(from) => places(admin, name, &partitions, from).await?,
            None => bookmarks.clone(),
        };
        let bounds = match source.until {
            Some(until) => bounds(admin, name, &partitions, until).await?,
            None => HashMap::new(),
        };
        for partition in partitions {
            let cursor = self.add(topic, partition).ok_or_else(|| {
                ErrorKind::InvalidArgument.because(format!(
                    "partition {partition} of topic {name:?} is subscribed to twice"
                ))
            })?;
            cursor.place = starts.get(&partition).copied();
            cursor.committed = bookmarks.get(&partition).copied();
            cursor.bound = bounds.get(&partition).copied();
        }
        Ok(())
    }
}

impl Index<usize> for Cursors {
    type Output = Cursor;

    fn index(&self, index: usize) -> &Cursor {
        &self.all[index]
    }
}

impl IndexMut<usize> for Cursors {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut Cursor {
        &mut self.all[index]
    }
}

/// Where `position` lies now in each of `partitions`. One that is left out begins at its start,
/// since an offset for that could expire before it is read.
pub(super) async fn places(
    admin: &Admin,
    topic: &str,
    partitions: &[u32],
    position: Position,
) -> Result<HashMap<u32, Place>> {
    if position == Position::Start {
        return Ok(HashMap::new());
    }
    let is_exact = matches!(position, Position::Offset(_) | Position::End);
    let found = admin.list_offsets(topic, partitions, position).await?.into_iter();
    Ok(found
        .filter(|found| is_exact || found.offset > found.start_offset)
        .map(|PartitionOffset { partition, offset, epoch, .. }| {
            (partition, Place { offset, epoch })
        })
        .collect())
}

async fn bounds(
    admin: &Admin,
    topic: &str,
    partitions: &[u32],
    position: Position,
) -> Result<HashMap<u32, Bound>> {
    let bound = |PartitionOffset { partition, offset, end_offset, .. }| {
        (partition, Bound { offset, existed: offset <= end_offset })
    };
    Ok(admin.list_offsets(topic, partitions, position).await?.into_iter().map(bound).collect())
}

async fn bookmarks(admin: &Admin, group: &str, topic: &str) -> Result<HashMap<u32, Place>> {
    let bookmarks = admin.bookmarks(group, &[topic]).await?.into_iter();
    Ok(bookmarks.map(|at| (at.partition, Place { offset: at.offset, epoch: at.epoch })).collect())
}
