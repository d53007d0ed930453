//! A log beside a plain list of what was appended to it, and the invariants that tie the two.

use std::collections::BTreeMap;

use super::*;
use crate::disk::sim::Fault;
use crate::log::{AppendError, LogState, Swap, SyncJob};

#[derive(Clone, Debug)]
pub enum Op {
    /// Each record's key, value length and event time. Key 0 is empty.
    Append(Vec<(Option<u8>, Option<usize>, i64)>, Compression),
    Seal,
    SaveIndexes,
    /// The next of: begin, run, finish.
    SyncStep,
    Sync,
    /// The next of: take the state, write it, act on it.
    CheckpointStep,
    Checkpoint,
    /// The next of: plan, rewrite with a key map of so many bytes, install.
    CleanStep(usize),
    Clean(usize),
    Advance(u32),
    Rewind(u32),
    Retain,
    /// What a read does first.
    Expire,
    /// To so many 255ths of the way from the start to the end.
    Trim(u8),
    Inject(u64, Fault),
    Kill,
    CutPower,
    Reopen,
    Check,
}

/// Work that the log has handed out. The flags say whether the disk has done its part.
#[derive(Default)]
struct Pending {
    sync: Option<(SyncJob, bool)>,
    state: Option<(LogState, bool)>,
    cleaning: Option<Cleaning>,
    swap: Option<Swap>,
}

pub struct World {
    rig: Option<Rig>,
    pending: Pending,
    rng: fastrand::Rng,
    /// Every record, at the index that is its offset.
    appended: Vec<Stored>,
    synced: u64,
    checkpointed_start: Offset,
    /// The furthest that anything has entitled the start to move.
    start_limit: Offset,
    serial: u32,
}

impl World {
    pub fn new(seed: u64, settings: TopicSettings) -> World {
        World {
            rig: Some(Rig::seeded(seed, settings)),
            pending: Pending::default(),
            rng: fastrand::Rng::with_seed(seed),
            appended: Vec::new(),
            synced: 0,
            checkpointed_start: Offset(0),
            start_limit: Offset(0),
            serial: 0,
        }
    }

    pub fn sim(&self) -> Sim {
        self.rig.as_ref().unwrap().sim().clone()
    }

    /// Does `op`, and answers a fault as a broker would.
    pub fn apply(&mut self, op: &Op) {
        let result = self.try_apply(op);
        if let Err(error) = &result {
            assert!(!error.is_damage(), "{op:?}: {error}");
        }
        if self.sim().is_halted() || (result.is_err() && self.recover_in_place().is_err()) {
            let cut_power = self.rng.bool();
            self.crash(cut_power);
        }
    }

    /// Ends the faults, and checks that the log then works and comes to rest.
    pub fn finish(mut self) {
        self.sim().withdraw_fault();
        let last = Op::Append(vec![(Some(1), Some(1), 0)], Compression::None);
        for op in [Op::Check, last, Op::Sync, Op::Sync, Op::CutPower, Op::Retain] {
            self.try_apply(&op).unwrap();
        }
        self.entitle_expiry();
        let rig = self.rig.as_mut().unwrap();
        assert!((0..10).any(|_| !rig.clean(AMPLE_MEMORY)), "cleaning never ends");
        rig.checkpoint();
        assert_eq!(rig.machine.segments().len(), rig.log.segments().count(), "a file is left over");
        assert!(rig.log.segments().all(|segment| segment.end > rig.log.start));
        assert_eq!((rig.store.unsynced_bytes(), rig.store.unsynced_files()), (0, 0));
        self.check().unwrap();
    }

    /// An error means that the log must be recovered.
    fn try_apply(&mut self, op: &Op) -> Result<()> {
        let rig = self.rig.as_mut().unwrap();
        match *op {
            Op::Append(ref records, compression) => self.append(records, compression)?,
            Op::Seal => rig.log.seal(),
            Op::SaveIndexes => rig.save_indexes(),
            Op::SyncStep => _ = self.sync_step()?,
            Op::Sync => while self.sync_step()? {},
            Op::CheckpointStep => _ = self.checkpoint_step(),
            Op::Checkpoint => while self.checkpoint_step() {},
            Op::CleanStep(memory) => _ = self.clean_step(memory),
            Op::Clean(memory) => while self.clean_step(memory) {},
            Op::Advance(seconds) => rig.sim().advance(seconds * SECOND),
            Op::Rewind(seconds) => rig.sim().rewind(seconds * SECOND),
            Op::Retain => {
                let capped = rig.view().start_under_cap(&rig.machine.settings);
                rig.enforce_retention();
                self.start_limit = self.start_limit.max(capped);
                self.entitle_expiry();
            }
            Op::Expire => self.expire()?,
            Op::Trim(share) => {
                let View { start, end, .. } = rig.view();
                let offset = start + end.since(start) * u64::from(share) / 255;
                rig.log.trim(offset);
                self.start_limit = self.start_limit.max(offset);
            }
            Op::Inject(changes, fault) => rig.sim().inject(changes, fault),
            Op::Kill => self.crash(false),
            Op::CutPower => self.crash(true),
            Op::Reopen => self.reopen()?,
            Op::Check => self.check()?,
        }
        Ok(())
    }

    fn append(
        &mut self,
        shapes: &[(Option<u8>, Option<usize>, i64)],
        how: Compression,
    ) -> Result<()> {
        let rig = self.rig.as_mut().unwrap();
        let append_time = self.appended.last().map_or(Timestamp::MIN, |last| last.append_time);
        self.serial += 1;
        let offsets = self.appended.len() as u64..;
        let records = shapes.iter().zip(offsets).map(|(&(key, len, time), offset)| Stored {
            offset,
            key: key.map(|key| vec![key; key.into()]),
            value: len.map(|len| vec![self.serial as u8; len]),
            header: (time % 3 != 0).then(|| self.serial.to_le_bytes().into()),
            event_time: Timestamp(time),
            append_time: append_time.max(rig.now()),
        });
        let records: Vec<_> = records.collect();
        match rig.log.append(&mut batch_of(&records, how), rig.now(), &rig.machine.settings) {
            Ok(_) => self.appended.extend(records),
            Err(AppendError::Refused(error)) => assert!(!error.is_damage(), "{error}"),
            Err(AppendError::Broken(error)) => return Err(error),
        }
        rig.commit();
        Ok(())
    }

    /// Like the other steps, it tells whether there are more to take.
    fn sync_step(&mut self) -> Result<bool> {
        let log = &mut self.rig.as_mut().unwrap().log;
        self.pending.sync = match self.pending.sync.take() {
            None => log.begin_sync().map(|job| (job, false)),
            Some((job, false)) => job.run().map(|()| Some((job, true)))?,
            Some((job, true)) => {
                log.finish_sync(job);
                log.advance_high_watermark(log.written_end());
                self.synced = log.durable_end().0;
                None
            }
        };
        Ok(self.pending.sync.is_some())
    }

    fn checkpoint_step(&mut self) -> bool {
        let Rig { log, checkpoints, .. } = self.rig.as_mut().unwrap();
        match &mut self.pending.state {
            none @ None => *none = log.needs_checkpoint().then(|| (log.settled_state(), false)),
            Some((state, written @ false)) => {
                *written = checkpoints.write([(ID, Some(&*state))]).is_ok();
                if !*written {
                    return false;
                }
                assert!(state.start >= self.checkpointed_start, "the start fell");
                self.checkpointed_start = state.start;
            }
            Some((state, true)) => {
                drop(log.checkpointed(state));
                self.pending.state = None;
            }
        }
        self.pending.state.is_some()
    }

    fn clean_step(&mut self, memory: usize) -> bool {
        let rig = self.rig.as_mut().unwrap();
        let goes_on = match (&mut self.pending.cleaning, self.pending.swap.take()) {
            (None, _) => {
                self.pending.cleaning = rig.plan();
                self.entitle_expiry();
                self.pending.cleaning.is_some()
            }
            (Some(_), Some(swap)) => rig.log.install(swap).is_ok(),
            (Some(cleaning), None) => {
                match cleaning.next_swap(memory, &|_, _| {}, &mut |_| true) {
                    Ok(swap) => self.pending.swap = swap,
                    Err(error) => assert!(!error.is_damage(), "{error}"),
                }
                self.pending.swap.is_some()
            }
        };
        self.pending.cleaning.take_if(|_| !goes_on);
        goes_on
    }

    fn expire(&mut self) -> Result<()> {
        let live = self.entitle_expiry();
        let rig = self.rig.as_mut().unwrap();
        let mut records = rig.try_records()?;
        records.retain(|record| record.offset >= live.0);
        let start = rig.view().start_under_ttl(rig.now(), &rig.machine.settings)?;
        rig.log.expire(start);
        assert_eq!(rig.try_records()?, records);
        Ok(())
    }

    /// Lets the start pass what has expired, and returns the first offset that has not.
    fn entitle_expiry(&mut self) -> Offset {
        let rig = self.rig.as_ref().unwrap();
        let cutoff = rig.machine.settings.ttl.map_or(Timestamp::MIN, |ttl| rig.now().minus(ttl));
        let live = Offset(self.appended.partition_point(|each| each.append_time <= cutoff) as u64);
        self.start_limit = self.start_limit.max(live);
        live
    }

    fn recover_in_place(&mut self) -> Result<()> {
        self.pending = Pending::default();
        let rig = self.rig.as_mut().unwrap();
        let epoch = rig.raise_epoch()?;
        rig.log = Log::open(&rig.store, ID, rig.checkpoints.state(ID), epoch)
            .inspect_err(|error| assert!(!error.is_damage(), "{error}"))?;
        rig.commit();
        self.recovered(false)
    }

    fn reopen(&mut self) -> Result<()> {
        for op in [Op::Sync, Op::Sync, Op::Checkpoint, Op::Checkpoint] {
            self.try_apply(&op)?;
        }
        self.rig.as_mut().unwrap().checkpoints.close().ok();
        self.crash(true);
        Ok(())
    }

    /// Starts again, as many times as it takes for a fault that is still to come.
    fn crash(&mut self, mut cut_power: bool) {
        self.sim().halt();
        self.pending = Pending::default();
        let machine = self.rig.take().unwrap().kill();
        let mut may_lose = false;
        loop {
            may_lose |= cut_power;
            if cut_power {
                machine.sim.cut_power()
            } else {
                machine.sim.restart()
            }
            let result = machine.start().and_then(|rig| {
                self.rig = Some(rig);
                self.recovered(may_lose)
            });
            match result {
                Ok(()) if !machine.sim.is_halted() => return,
                Ok(()) => {}
                Err(error) => assert!(!error.is_damage(), "{error}"),
            }
            machine.sim.halt();
            self.rig = None;
            cut_power = self.rng.bool();
        }
    }

    fn recovered(&mut self, may_lose: bool) -> Result<()> {
        let end = self.rig.as_ref().unwrap().log.written_end();
        let least = if may_lose { self.synced } else { self.appended.len() as u64 };
        assert!(end.0 >= least, "the log ends at {end}, and has lost records up to {least}");
        self.appended.truncate(end.0 as usize);
        (self.synced, self.start_limit) = (end.0, self.start_limit.min(end));
        assert!(self.rig.as_ref().unwrap().view().start >= self.checkpointed_start, "start fell");
        self.check()
    }

    fn check(&mut self) -> Result<()> {
        let rig = self.rig.as_ref().unwrap();
        let (view, records) = (rig.view(), rig.try_records()?);
        assert_eq!(view.end.0, self.appended.len() as u64);
        assert!(view.start <= self.start_limit, "the start moved to {} unasked", view.start);
        assert!(records.is_sorted_by(|a, b| a.offset < b.offset));
        for record in &records {
            assert_eq!(record, &self.appended[record.offset as usize]);
        }

        let latest: BTreeMap<_, _> = self.appended.iter().map(|each| (&each.key, each)).collect();
        let is_missing = |each: &&Stored| {
            records.binary_search_by_key(&each.offset, |found| found.offset).is_err()
        };
        for gone in self.appended[view.start.0 as usize..].iter().filter(is_missing) {
            assert!(rig.machine.settings.compact && gone.key.is_some(), "{gone:?} is lost");
            assert!(latest[&gone.key] != gone || gone.value.is_none(), "{gone:?} is lost");
            let older = records.iter().find(|old| old.key == gone.key && old.offset < gone.offset);
            assert!(gone.value.is_some() || older.is_none(), "{older:?} outlives its tombstone");
        }
        (0..3).try_for_each(|_| check_look_ups(rig, &records, &mut self.rng))
    }
}

/// Compares each way of looking into the log with a search through its `records`.
pub fn check_look_ups(rig: &Rig, records: &[Stored], rng: &mut fastrand::Rng) -> Result<()> {
    let view = rig.view();
    let (from, to) = (rng.u64(view.start.0..=view.end.0), rng.u64(0..view.end.0 + 2));
    let at = |offset: u64| records.partition_point(|each| each.offset < offset);
    let max_bytes = rng.choice([0, 500, 70_000, u64::MAX]).unwrap();
    assert_eq!(read(&rig.store, &view, Offset(from), max_bytes)?, records[at(from)..]);
    assert_eq!(view.count(Offset(from)..Offset(to))?, at(to).saturating_sub(at(from)) as u64);
    let next = records.get(at(from));
    assert_eq!(view.next_append_time(Offset(from))?, next.map(|next| next.append_time));

    let (near, nudge) = (next.cloned().unwrap_or_default(), rng.i64(-1..=1));
    let time = Timestamp(near.event_time.0 + nudge);
    let first = records.iter().find(|each| each.event_time >= time);
    assert_eq!(view.find_event_time(time)?.0, first.map_or(view.end.0, |first| first.offset));
    // This one may land in the gap before its record, which a reader cannot tell apart.
    let time = Timestamp(near.append_time.0 + nudge);
    let first = records.partition_point(|each| each.append_time < time);
    assert_eq!(at(view.find_append_time(time)?.0), first);
    Ok(())
}
