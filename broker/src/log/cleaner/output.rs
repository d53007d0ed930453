//! Writes the entries that a cleaning keeps into new segments.

use std::sync::Arc;

use tidelog_protocol::batch::Batch;

use crate::disk::{File, Result};
use crate::log::format::{Head, Stamp};
use crate::log::retention::SegmentLimits;
use crate::log::scan::BULK_READ;
use crate::log::{LogId, Segment, Store};

/// If it is dropped unfinished, its files go with it.
pub struct Output {
    store: Arc<Store>,
    log: LogId,
    limits: SegmentLimits,
    finished: Vec<Segment>,
    open: Option<(Segment, Arc<dyn File>)>,
    /// The end of the open segment, not written yet.
    buffer: Vec<u8>,
}

impl Output {
    pub fn new(store: &Arc<Store>, log: LogId, limits: SegmentLimits) -> Output {
        Output {
            store: store.clone(),
            log,
            limits,
            finished: Vec::new(),
            open: None,
            buffer: Vec::new(),
        }
    }

    pub fn push(&mut self, stamp: Stamp, batch: &Batch) -> Result<()> {
        let head = Head::of(stamp, batch);
        if self.open.as_ref().is_some_and(|(segment, _)| !self.limits.fit(segment, &head)) {
            self.finish_segment()?;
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
        if self.buffer.len() >= BULK_READ { self.flush() } else { Ok(()) }
    }

    /// The segments, durable and ready for a checkpoint to list.
    pub fn finish(mut self) -> Result<Vec<Segment>> {
        self.finish_segment()?;
        self.store.env.disk.sync_folder(&self.store.folder(self.log))?;
        Ok(self.finished)
    }

    fn flush(&mut self) -> Result<()> {
        if let Some((segment, file)) = &self.open {
            let len = self.buffer.len() as u64;
            file.write(segment.len - len, &[&self.buffer])?;
            // One long sync at the end would hold up the syncs that producers are waiting for.
            file.start_writeback(segment.len - len, len);
            self.buffer.clear();
        }
        Ok(())
    }

    fn finish_segment(&mut self) -> Result<()> {
        self.flush()?;
        if let Some((segment, file)) = self.open.take() {
            file.sync()?;
            segment.save_index();
            self.finished.push(segment);
        }
        Ok(())
    }
}
