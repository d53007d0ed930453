//! A partition's role among its replicas, and what a leader and a follower do for each other.
//!
//! Whoever replicates the partition assigns each replica a role in a leader epoch, carries the
//! messages, and decides which replicas are in sync. Every message names its leader epoch, and is
//! refused in any other.
//!
//! 1. A follower first makes its log a prefix of the leader's. [`Partition::following`] tells which
//!    epoch to ask the leader about, and the answer goes to `Storage::truncate`.
//! 2. The follower then stores what `Replica::read_for_follower` returns on the leader, with
//!    [`Partition::append_replicated`].
//! 3. On both, [`Partition::set_replicated_end`] says how far the other in-sync replicas have got.
//!    The high watermark is the lower of that and the replica's own end.
//!
//! A partition that has no other replica is a leader that never has to wait for one.

use serde::{Deserialize, Serialize};
use tidelog_protocol::Missing;
use tidelog_protocol::{Error, ErrorKind, Offset, Result};

use super::{Admissions, Condition, EpochCommit, Partition, Watermarks};
use crate::log::LogBase;
use crate::log::{Entry, EpochEnd, Log, Truncation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Leads, and has no other replica. It begins a new epoch by itself whenever it is recovered.
    Alone,
    /// Leads other replicas. If it is recovered, it follows until it is assigned a later epoch,
    /// because it may have lost entries that its followers have.
    Leader,
    Follower,
}

/// What a follower needs next from its leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Following {
    /// The follower's log may have diverged, and it needs to know where this epoch ends.
    NeedsEndOf { epoch: u64 },
    /// The follower's log is a prefix of the leader's, and it needs the entries from here on.
    NeedsEntries { from: Offset },
}

/// A role, and what has been learnt from the other replicas since it was assigned.
pub(super) struct Replication {
    pub role: Role,
    /// How far every other in-sync replica has the log. It is the largest offset if there is none.
    pub replicated_end: Offset,
    /// Whether a follower has found its log to be a prefix of the leader's.
    is_prefix: bool,
    pub epoch_start: Offset,
    pub is_established: bool,
    /// Why a leader takes no writes, if it cannot get them onto enough replicas.
    pub shortage: Option<Error>,
    pub is_handing_over: bool,
    pub last_led: EpochCommit,
    /// How many times the cleaner has replaced segments.
    pub cleanings: u64,
    /// Whether the cleaner has to leave a leader's log alone, because a follower is copying it.
    pub holds_cleaning: bool,
}

impl Replication {
    pub fn new(role: Role) -> Replication {
        let replicated_end = if role == Role::Alone { Offset(u64::MAX) } else { Offset(0) };
        Replication {
            role,
            replicated_end,
            is_prefix: false,
            epoch_start: Offset(0),
            is_established: role == Role::Alone,
            shortage: None,
            is_handing_over: false,
            last_led: EpochCommit::default(),
            cleanings: 0,
            holds_cleaning: false,
        }
    }
}

impl Partition {
    pub fn role(&self) -> Role {
        self.replication.role
    }

    /// Takes on a role in a later leader epoch, which the checkpoint has recorded.
    pub(crate) fn assign(&mut self, epoch: u64, role: Role) {
        let last_led = match self.watermarks() {
            Watermarks { follows: true, last_led, .. } => last_led,
            Watermarks { epoch, high_watermark, .. } => EpochCommit { epoch, high_watermark },
        };
        self.readable().into_iter().for_each(|log| log.begin_epoch(epoch));
        self.replication = Replication { last_led, ..Replication::new(role) };
        self.replication.epoch_start = self.watermarks().written;
        self.admissions = Admissions::default();
        self.advance_high_watermark();
    }

    /// Lets the high watermark rise to `end`. A leader is given the lowest end among its in-sync
    /// followers, and a follower is given its leader's high watermark. Neither ever lowers it.
    pub fn set_replicated_end(&mut self, epoch: u64, end: Offset) -> Result<()> {
        match self.role() {
            Role::Follower => self.prefix_log(epoch)?,
            Role::Leader | Role::Alone => self.leader_log(epoch)?,
        };
        self.replication.replicated_end = end;
        self.advance_high_watermark();
        Ok(())
    }

    /// Records that every in-sync follower has matched the leader's log up to its epoch's start.
    pub fn establish(&mut self) {
        self.replication.is_established = true;
    }

    /// Fails on a follower, and on a leader that is not yet [established](super::Watermarks::is_established).
    pub fn check_established(&self) -> Result<()> {
        self.check_leading()?;
        if self.replication.is_established {
            return Ok(());
        }
        let waiting = || {
            Missing::Leadership.because(format!(
                "{} has a new leader, which its followers have yet to confirm",
                self.name
            ))
        };
        Err(self.replication.shortage.clone().unwrap_or_else(waiting))
    }

    /// Like [`Partition::trim`], but readers see the new start before the checkpoint has it. That is
    /// for a trim which the cluster has recorded, and so applies again after a crash.
    pub fn trim_at_once(&mut self, start: Offset, epoch: u64) -> Result<()> {
        self.trim(start, epoch)?;
        let log = self.serving()?;
        log.expire(log.truncate_to_epoch(start, epoch).min(log.high_watermark()));
        Ok(())
    }

    /// Makes a leader refuse writes with `shortage`, or take them again.
    pub fn set_shortage(&mut self, shortage: Option<Error>) {
        self.replication.shortage = shortage;
    }

    /// Fails with the shortage, if there is one.
    pub fn check_replicas(&self) -> Result<()> {
        self.replication.shortage.clone().map_or(Ok(()), Err)
    }

    /// Makes a leader refuse writes, so that none is left uncommitted when its successor takes over.
    pub fn set_handing_over(&mut self, is_handing_over: bool) {
        self.replication.is_handing_over = is_handing_over;
    }

    pub(super) fn check_staying(&self) -> Result<()> {
        if self.replication.is_handing_over {
            Err(self.is_not("to lead any longer"))
        } else {
            Ok(())
        }
    }

    /// Whether damage has closed the partition.
    pub fn is_damaged(&self) -> bool {
        matches!(&self.condition, Condition::Closed(why) if why.kind() == ErrorKind::Corrupt)
    }

    /// Keeps the cleaner from a leader's log, or lets it go on.
    pub fn hold_cleaning(&mut self, is_held: bool) {
        self.replication.holds_cleaning = is_held;
    }

    pub fn holds_cleaning(&self) -> bool {
        self.replication.holds_cleaning
    }

    /// A number that rises, within a leader epoch, whenever compaction may have dropped an entry.
    pub fn cleanings(&self) -> u64 {
        self.replication.cleanings
    }

    /// Takes in what the leader of `epoch` says of its high watermark and its start.
    pub fn follow(&mut self, epoch: u64, high_watermark: Offset, base: &LogBase) -> Result<()> {
        self.prefix_log(epoch)?;
        self.set_replicated_end(epoch, high_watermark)?;
        self.serving().map(|log| log.follow_base(base))
    }

    /// Stops a follower or a damaged replica from serving, so that its log can be emptied. It then has to be
    /// recovered.
    pub(crate) fn begin_reset(&mut self) -> Result<()> {
        if !self.is_damaged() {
            self.log_in(self.log()?.epoch(), true)?;
        }
        self.tail.clear();
        // Nothing of the old log is kept, so that no checkpoint records it again.
        let why = ErrorKind::Unavailable.because(format!("{} is being copied afresh", self.name));
        self.condition = Condition::Unopened(why);
        Ok(())
    }

    /// The leader's answer to [`Following::NeedsEndOf`].
    pub fn end_of_epoch(&self, epoch: u64, requested: u64) -> Result<EpochEnd> {
        Ok(self.leader_log(epoch)?.end_of_epoch(requested))
    }

    /// What the partition, which follows in `epoch`, needs next from its leader.
    pub fn following(&self, epoch: u64) -> Result<Following> {
        let log = self.log_in(epoch, true)?;
        // An entry of the present epoch came from the present leader, and so did all before it.
        let is_prefix = self.replication.is_prefix || log.last_entry_epoch() == epoch;
        // A log that has never had an entry has nothing to diverge with.
        let is_prefix = is_prefix || log.last_entry_epoch() == 0;
        Ok(match is_prefix {
            true => Following::NeedsEntries { from: log.written_end() },
            false => Following::NeedsEndOf { epoch: log.last_entry_epoch() },
        })
    }

    /// Compares the log with the leader's `answer`, and returns the offset to truncate it to, if it
    /// has to be truncated. An answer to any question but the present one is ignored.
    pub(crate) fn find_divergence(
        &mut self,
        epoch: u64,
        answer: EpochEnd,
    ) -> Result<Option<Offset>> {
        if self.following(epoch)? != (Following::NeedsEndOf { epoch: answer.requested }) {
            return Ok(None);
        }
        let log = self.log()?;
        let (committed, end) = (log.high_watermark(), log.written_end());
        if answer.end < committed {
            return Err(ErrorKind::RecordsLost.because(format!(
                "{} is committed up to offset {committed}, and its leader's log differs from {} on",
                self.name, answer.end
            )));
        }
        // This log may no longer remember that epoch, but its committed entries always match.
        let common_end = answer.end.min(log.end_of_epoch(answer.epoch).end).max(committed);
        self.replication.is_prefix = common_end == end;
        Ok((common_end < end).then_some(common_end))
    }

    /// Stops serving, and returns the work that truncates the log as the leader's `answer` asks.
    /// Whether or not that work succeeds, the partition then has to be recovered.
    pub(crate) fn begin_truncation(
        &mut self,
        epoch: u64,
        answer: EpochEnd,
    ) -> Result<Option<Truncation>> {
        let Some(offset) = self.find_divergence(epoch, answer)? else { return Ok(None) };
        let truncation = self.log()?.plan_truncation(offset);
        tracing::info!(%offset, epoch, "truncating {}, which its leader has replaced", self.name);
        self.suspend(ErrorKind::Unavailable.because(format!("{} is being truncated", self.name)));
        Ok(Some(truncation))
    }

    /// Stores entries from the leader of `epoch`, and passes over those that the log has already.
    /// After an error, the entries before the one that failed are stored.
    pub fn append_replicated(&mut self, epoch: u64, entries: &[Entry]) -> Result<()> {
        let end = self.prefix_log(epoch)?.written_end();
        // The log may have been known to match only because it was empty.
        self.replication.is_prefix = true;
        for entry in entries.iter().skip_while(|entry| entry.head.batch.end_offset() <= end) {
            self.log()?.check_next(entry).map_err(|why| {
                ErrorKind::InvalidBatch
                    .because(format!("{} cannot take an entry from its leader: {why}", self.name))
            })?;
            self.write_log(|log, settings| log.append_replicated(entry, settings))?;
        }
        Ok(())
    }

    /// The log, if the partition leads in `epoch`.
    pub(crate) fn leader_log(&self, epoch: u64) -> Result<&Log> {
        self.log_in(epoch, false)
    }

    /// The log, if the partition follows in `epoch` and has nothing that its leader lacks.
    fn prefix_log(&self, epoch: u64) -> Result<&Log> {
        match self.following(epoch)? {
            Following::NeedsEntries { .. } => self.log(),
            Following::NeedsEndOf { .. } => Err(self.is_not("known to match its leader's log")),
        }
    }

    /// The log, if the partition is in service in `epoch`, as a follower or else as the leader.
    fn log_in(&self, epoch: u64, as_follower: bool) -> Result<&Log> {
        self.check_serving()?;
        let log = self.log()?;
        if log.epoch() != epoch || (self.role() == Role::Follower) != as_follower {
            let role = if as_follower { "a follower" } else { "the leader" };
            return Err(self.is_not(&format!("{role} in epoch {epoch}")));
        }
        Ok(log)
    }

    /// Fails on a follower, which takes entries only from its leader.
    pub fn check_leading(&self) -> Result<()> {
        if self.role() == Role::Follower { Err(self.is_not("the leader")) } else { Ok(()) }
    }

    fn is_not(&self, expected: &str) -> Error {
        Missing::Leadership.because(format!("this replica of {} is not {expected}", self.name))
    }
}
