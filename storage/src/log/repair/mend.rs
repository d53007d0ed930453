//! Carries out what a verification has planned. Until the checkpoint is written, files are only
//! added.

use tidelog_config::TopicSettings;
use tidelog_protocol::batch::Batch;

use super::{Gap, Step, Verification};
use crate::disk::{Error, Result};
use crate::log::aside::{copy_aside, set_aside};
use crate::log::cleaner::output::Output;
use crate::log::format::{Marker, Stamp};
use crate::log::journal::JournalUse;
use crate::log::replication::MAX_SPAN;
use crate::log::retention::SegmentLimits;
use crate::log::scan::{BULK_READ, Scanner};
use crate::log::{Log, LogState, QUARANTINE, REPAIRING, Segment, TransactionOutcome};

impl Verification {
    /// Keeps the log out of service from the next start on, if it is damaged.
    pub fn quarantine(&self) -> Result<()> {
        let first = self.findings.first().map(|it| &it.cause);
        let Some(cause) = first.filter(|it| !matches!(it, Error::Quarantined(_))) else {
            return Ok(());
        };
        self.store.env.disk.create_folders(&self.store.folder(self.id))?;
        self.store.quarantine(self.id, cause)
    }

    /// Sets the damaged bytes aside and writes new segments. Returns what the checkpoint has to say.
    pub fn mend(&mut self) -> Result<LogState> {
        let disk = &*self.store.env.disk;
        let folder = self.store.folder(self.id);
        disk.create_folders(&folder)?;
        let names = self.sources.iter().filter_map(|it| it.path.file_name()?.to_str());
        let names = Vec::from_iter(names).join("\n");
        disk.replace_atomically(&folder.join(REPAIRING), &[names.as_bytes()])?;
        // Recovery sets aside a file that is torn from its start. A torn file that the repair
        // replaces would simply be deleted, so its torn part is set aside here.
        if let Some((source, from)) = self.tear
            && self.sources[source].base < self.state.log_end.offset
        {
            let file = disk.open(&self.sources[source].path)?;
            set_aside(disk, &*file, from..file.size()?)?;
        }
        for finding in &mut self.findings {
            if let Some((source, bytes)) = finding.bytes.clone().filter(|it| !it.1.is_empty()) {
                let file = disk.open(&self.sources[source].path)?;
                finding.kept_in = Some(copy_aside(disk, &*file, bytes, "damaged")?);
            }
        }
        let mut state =
            LogState { may_grow: false, journal: JournalUse::Unused, ..self.state.clone() };
        let is_new = |step: &Step| !matches!(step, Step::Keep(_));
        for run in self.steps.chunk_by(|a, b| is_new(a) && is_new(b)) {
            if let [Step::Keep(summary)] = run {
                state.segments.push(*summary);
                continue;
            }
            let written = self.write(run)?;
            written.iter().for_each(Segment::keep);
            state.segments.extend(written.iter().map(|segment| **segment));
        }
        Ok(state)
    }

    fn write(&self, steps: &[Step]) -> Result<Vec<Segment>> {
        let mut output =
            Output::new(&self.store, self.id, SegmentLimits::of(&TopicSettings::default()));
        for step in steps {
            match step {
                Step::Keep(_) => unreachable!("a file that is kept is not written"),
                Step::Copy(source, salt, bytes) => {
                    let file = self.store.env.disk.open(&self.sources[*source].path)?;
                    let mut scanner = Scanner::new(file, *salt, bytes.clone(), BULK_READ);
                    while let Some(entry) = scanner.next_entry()? {
                        output.push(entry.head.stamp, &entry.batch())?;
                    }
                }
                Step::Gap(gap) => fill(gap, &mut output)?,
            }
        }
        output.finish()
    }

    /// Once the checkpoint says `state`, lets the log back into service and clears away the files
    /// that were replaced.
    pub fn release(&self, state: LogState) -> Result<()> {
        let (disk, folder) = (&self.store.env.disk, self.store.folder(self.id));
        // Recovery removes the other files that were replaced.
        let past_end = self.sources.iter().filter(|it| it.base >= state.log_end.offset);
        past_end.filter(|it| it.rewritten).try_for_each(|it| disk.remove(&it.path))?;
        self.strays.iter().try_for_each(|path| disk.remove(path))?;
        disk.remove(&folder.join(QUARANTINE))?;
        disk.sync_folder(&folder)?;
        disk.remove(&folder.join(REPAIRING))?;
        disk.sync_folder(&folder)?;
        let epoch = state.epochs.last();
        Log::open(&self.store, self.id, state, epoch)?;
        disk.sync_folder(&folder)
    }
}

fn fill(Gap { offsets, stamp, markers, .. }: &Gap, output: &mut Output) -> Result<()> {
    let mut next = offsets.start;
    let mut push = |mut batch: Batch, marker| {
        stamp.place(&mut batch, next);
        next = batch.header.end_offset();
        output.push(Stamp { marker, ..*stamp }, &batch)
    };
    let mut empty = offsets.end.since(offsets.start) - markers.len() as u64;
    while let span @ 1.. = empty.min(MAX_SPAN) {
        push(Batch::gap(span as u32), None)?;
        empty -= span;
    }
    markers.iter().try_for_each(|&(TransactionOutcome { producer_id, epoch, commits }, first)| {
        let batch = Batch::marker(producer_id, epoch, commits, stamp.append_time);
        push(batch, Some(Marker { commits, first }))
    })
}
