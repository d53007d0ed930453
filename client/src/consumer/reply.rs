//! Turns one reply's batches into records. A batch is checked and decompressed only when it is
//! reached, so prefetched data stays compressed, and is parsed while it is still in the CPU's
//! cache.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tidelog_proto::v1;
use tidelog_protocol::batch::{Batch, Records};

use super::cursor::Cursor;
use super::event_times::EventTimes;
use super::owned_partition::OwnedPartition;
use super::position::{FetchPosition, TopicRef};
use super::record::{Record, SharedBatch};
use crate::{Compression, ErrorKind, Offset, Result, Timestamp, offload};

/// A small batch is decompressed on the polling thread, unless it grows beyond this size.
const IN_PLACE_BYTES: usize = 16 * offload::SMALL_BYTES;

pub(super) struct Reply {
    topic: Arc<TopicRef>,
    owned: Option<Arc<OwnedPartition>>,
    partition: u32,
    epoch: u64,
    /// The offsets to yield. A batch can begin before them and end after them.
    wanted: Range<Offset>,
    event_times: EventTimes,
    unpack_limit: usize,
    batches: std::vec::IntoIter<v1::Batch>,
    stage: Stage,
}

enum Stage {
    Between,
    Unpacking(BoxFuture<'static, Result<Records>>, Timestamp),
    Reading(Records, Arc<SharedBatch>),
}

impl Reply {
    pub fn new(
        reply: v1::FetchResponse,
        cursor: &Cursor,
        wanted: Range<Offset>,
        unpack_limit: u32,
    ) -> Reply {
        Reply {
            topic: Arc::clone(&cursor.topic),
            owned: cursor.owned.clone(),
            partition: reply.partition,
            epoch: reply.epoch,
            wanted,
            event_times: cursor.event_times,
            unpack_limit: unpack_limit as usize,
            batches: reply.batches.into_iter(),
            stage: Stage::Between,
        }
    }

    /// The position after the reply's last record.
    pub fn end(&self) -> FetchPosition {
        FetchPosition { offset: self.wanted.end, epoch: self.epoch }
    }

    /// Whether any batch is still to be opened.
    pub fn has_batches(&self) -> bool {
        self.batches.len() > 0
    }

    /// The fast path: returns the next record of the open batch. Everything else is left to
    /// `poll_next`.
    #[inline(always)]
    pub fn next_buffered(&mut self) -> Option<Record> {
        let Stage::Reading(records, shared) = &mut self.stage else { return None };
        let record = records.advance_if_sound()?;
        let is_wanted =
            self.wanted.contains(&record.offset) && self.event_times.contains(record.event_time);
        if is_wanted { Some(Record::new(shared, &record)) } else { None }
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Record>>> {
        loop {
            match &mut self.stage {
                Stage::Reading(records, shared) => match records.advance().transpose()? {
                    Some(record) if record.offset < self.wanted.start => {}
                    Some(record) if record.offset >= self.wanted.end => break,
                    Some(record) if !self.event_times.contains(record.event_time) => {}
                    Some(record) => return Poll::Ready(Ok(Some(Record::new(shared, &record)))),
                    None => self.stage = Stage::Between,
                },
                Stage::Between => match self.batches.next() {
                    Some(batch) => self.stage = self.open(batch)?,
                    None => break,
                },
                Stage::Unpacking(work, append_time) => {
                    let (records, append_time) = (ready!(work.poll_unpin(cx))?, *append_time);
                    self.stage = self.read(records, append_time);
                }
            }
        }
        Poll::Ready(Ok(None))
    }

    fn open(&self, stored: v1::Batch) -> Result<Stage> {
        let (batch, limit) = (Batch::parse(stored.data)?, self.unpack_limit);
        let append_time = Timestamp(stored.append_time);

        if batch.header.compression == Compression::None || batch.body.len() <= offload::SMALL_BYTES
        {
            match batch.unpack(limit.min(IN_PLACE_BYTES)) {
                Err(error) if matches!(error.kind(), ErrorKind::TooLarge { .. }) => {}
                records => return Ok(self.read(records?, append_time)),
            }
        }
        Ok(Stage::Unpacking(offload::run(move || batch.unpack(limit)).boxed(), append_time))
    }

    fn read(&self, records: Records, append_time: Timestamp) -> Stage {
        let shared = SharedBatch {
            topic: Arc::clone(&self.topic),
            partition: self.partition,
            epoch: self.epoch,
            append_time,
            bytes: records.bytes().clone(),
            owned: self.owned.as_ref().map(|owned| (Arc::clone(owned), owned.open_batch())),
        };
        Stage::Reading(records, Arc::new(shared))
    }
}
