//! Counts what has happened, so that a run which tests nothing cannot pass.

use std::fmt;

macro_rules! events {
    ($($event:ident,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Event { $($event,)* }
        const EVENTS: &[Event] = &[$(Event::$event,)*];
    };
}

events! {
    Seeds,
    PowerCuts,
    Kills,
    CleanStops,
    CrashesInsideAnOperation,
    CrashesInsideARecovery,
    AcknowledgementsCutOff,
    FailedChanges,
    FailedSyncs,
    UnwrittenPagesEvicted,
    FailedReads,
    WritesToAFullDisk,
    FullDisksManaged,
    RecoveriesWithoutARestart,
    ClockJumps,
    Stalls,
    StepsDuringASync,
    StepsDuringACleaning,
    AcknowledgedRecords,
    UnsyncedBatchesLost,
    RepeatedBatches,
    SequenceWraps,
    RecordsRead,
    ReadsFromMemory,
    ReadersTruncated,
    CommittedTransactions,
    AbortedTransactions,
    OperatorAborts,
    FencedRequests,
    LateRequests,
    LateCoordinatorRequests,
    AcknowledgedBookmarks,
    BookmarksInTransactions,
    StaleMembersRefused,
    TopicsCreated,
    TopicsAltered,
    TopicsDeleted,
    Trims,
    RecordsCompactedOnRequest,
    IndexesDeleted,
    DamagedFiles,
    DamageReports,
}

pub struct EventCounts([u64; EVENTS.len()]);

impl Default for EventCounts {
    fn default() -> EventCounts {
        EventCounts([0; EVENTS.len()])
    }
}

impl EventCounts {
    pub fn count(&mut self, event: Event) {
        self.0[event as usize] += 1;
    }

    pub fn add(&mut self, event: Event, times: impl Into<u64>) {
        self.0[event as usize] += times.into();
    }

    pub fn merge(&mut self, other: &EventCounts) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, more)| *sum += more);
    }

    pub fn missing(&self) -> Vec<Event> {
        EVENTS.iter().copied().filter(|event| self.0[*event as usize] == 0).collect()
    }
}

impl fmt::Display for EventCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        EVENTS
            .iter()
            .zip(self.0)
            .try_for_each(|(event, count)| writeln!(f, "{count:>12} {event:?}"))
    }
}
