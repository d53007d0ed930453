//! Writes the entries that a cleaning keeps into new segments.

use std::sync::Arc;

use tidelog_protocol::batch::Batch;

use crate::disk::{File, Result};
use crate::log::format::{Head, Stamp};
use crate::log::retention::SegmentLimits;
use crate::log::scan::BULK_READ;
use crate::log::{LogId, Segment, Store};

/// The size of one write. A producer's sync may have to wait for this much to reach the disk.
const STEP_BYTES: usize = 128 << 10;

/// The segments that a cleaning is writing. If this is dropped unfinished, their files are deleted.
pub struct Output {
    store: Arc<Store>,
    log: LogId,
    limits: SegmentLimits,
    finished: Vec<Segment>,
    open: Option<(Segment, Arc<dyn File>)>,
    /// The end of the open segment, of which the last `unwritten` bytes are not in its file yet.
    buffer: Vec<u8>,
    unwritten: usize,
}

impl Output {
    pub fn new(store: &Arc<Store>, log: LogId, limits: SegmentLimits) -> Output {
        let (finished, open, buffer, unwritten) = Default::default();
        Output { store: store.clone(), log, limits, finished, open, buffer, unwritten }
    }

    pub fn push(&mut self, stamp: Stamp, batch: &Batch) -> Result<()> {
        let head = Head::of(stamp, batch);
        if self.open.as_ref().is_some_and(|(segment, _)| !self.limits.fit(segment, &head)) {
            self.finish_segment()?;
        }
        if self.unwritten >= BULK_READ {
            self.write(self.unwritten)?;
        }
        if self.unwritten < self.buffer.len() {
            self.buffer.drain(..self.buffer.len() - self.unwritten);
        }
        let (segment, _) = match &mut self.open {
            Some(open) => open,
            none => {
                none.insert(Segment::create(&self.store, self.log, batch.header.base_offset, true)?)
            }
        };
        self.buffer.extend_from_slice(&head.encode(segment.salt, segment.len));
        self.buffer.extend_from_slice(&batch.body);
        segment.push(&head);
        self.unwritten = self.buffer.len();
        Ok(())
    }

    /// Writes one step's worth of the pushed entries, if that much is waiting, and returns the
    /// bytes written.
    pub fn write_some(&mut self) -> Result<u64> {
        let len = if self.unwritten >= STEP_BYTES { STEP_BYTES } else { 0 };
        self.write(len).map(|()| len as u64)
    }

    /// The segments, durable and ready for a checkpoint to list.
    pub fn finish(mut self) -> Result<Vec<Segment>> {
        self.finish_segment()?;
        self.store.env.disk.sync_folder(&self.store.folder(self.log))?;
        Ok(self.finished)
    }

    fn write(&mut self, len: usize) -> Result<()> {
        if let Some((segment, file)) = self.open.as_ref().filter(|_| len > 0) {
            let (position, from) =
                (segment.len - self.unwritten as u64, self.buffer.len() - self.unwritten);
            file.write(position, &[&self.buffer[from..from + len]])?;
            // One long sync at the end would hold up the syncs that producers are waiting for.
            file.start_writeback(position, len as u64);
            self.unwritten -= len;
        }
        Ok(())
    }

    fn finish_segment(&mut self) -> Result<()> {
        self.write(self.unwritten)?;
        if let Some((segment, file)) = self.open.take() {
            file.sync()?;
            segment.save_index();
            self.finished.push(segment);
        }
        Ok(())
    }
}
