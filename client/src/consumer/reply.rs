//! Turns one reply's batches into records. A batch is checked and decompressed only when its turn
//! comes, so prefetched data stays compressed, and is parsed while it is still in the cache.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tidelog_proto::v1;
use tidelog_protocol::batch::{Batch, Records};

use super::claim::Claim;
use super::cursor::{Cursor, Place, TopicRef};
use super::event_times::EventTimes;
use super::record::{Origin, Record};
use crate::{Compression, ErrorKind, Offset, Result, Timestamp, offload};

/// The most that a small batch is decompressed to in place, before it is handed to a thread.
const IN_PLACE_BYTES: usize = 16 * offload::SMALL_BYTES;

pub(super) struct Reply {
    topic: Arc<TopicRef>,
    claim: Option<Arc<Claim>>,
    partition: u32,
    epoch: u64,
    /// A batch can begin before these offsets and end after them.
    wanted: Range<Offset>,
    event_times: EventTimes,
    unpack_limit: usize,
    batches: std::vec::IntoIter<v1::Batch>,
    stage: Stage,
}

enum Stage {
    Between,
    Unpacking(BoxFuture<'static, Result<Records>>, Timestamp),
    Reading(Records, Arc<Origin>),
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
            claim: cursor.claim.clone(),
            partition: reply.partition,
            epoch: reply.epoch,
            wanted,
            event_times: cursor.event_times,
            unpack_limit: unpack_limit as usize,
            batches: reply.batches.into_iter(),
            stage: Stage::Between,
        }
    }

    /// Where the reader stands once it has had every record.
    pub fn end(&self) -> Place {
        Place { offset: self.wanted.end, epoch: self.epoch }
    }

    /// Whether any batch is still to be opened.
    pub fn has_batches(&self) -> bool {
        self.batches.len() > 0
    }

    /// The next record, if it lies in the batch that is open. All else is left to `poll_next`.
    #[inline(always)]
    pub fn next_at_hand(&mut self) -> Option<Record> {
        let Stage::Reading(records, origin) = &mut self.stage else { return None };
        let record = records.advance_if_sound()?;
        let is_wanted =
            self.wanted.contains(&record.offset) && self.event_times.contains(record.event_time);
        if is_wanted { Some(Record::new(origin, &record)) } else { None }
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Record>>> {
        loop {
            match &mut self.stage {
                Stage::Reading(records, origin) => match records.advance().transpose()? {
                    Some(record) if record.offset < self.wanted.start => {}
                    Some(record) if record.offset >= self.wanted.end => break,
                    Some(record) if !self.event_times.contains(record.event_time) => {}
                    Some(record) => return Poll::Ready(Ok(Some(Record::new(origin, &record)))),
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
        let origin = Origin {
            topic: Arc::clone(&self.topic),
            partition: self.partition,
            epoch: self.epoch,
            append_time,
            bytes: records.bytes().clone(),
            claim: self.claim.as_ref().map(|claim| (Arc::clone(claim), claim.open_batch())),
        };
        Stage::Reading(records, Arc::new(origin))
    }
}
