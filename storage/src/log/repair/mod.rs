//! Checking every byte of a log that is not open, and rebuilding it from what is sound.
//!
//! A [`Verification`] only reads. It yields findings, and a plan by which [`Verification::mend`]
//! writes new segments in place of the damaged ones. The checkpoint that lists the new segments
//! makes the repair atomic.
//!
//! | Damaged                                      | Becomes                                           |
//! |----------------------------------------------|---------------------------------------------------|
//! | A file's header                              | A new one. Nothing is lost                        |
//! | Entries, or a whole segment                  | An empty batch that spans their offsets           |
//! | A marker whose header is sound               | The same marker                                   |
//! | Any other marker                             | A commit if its segment had no abort, else an abort |
//! | What may have been a marker, in the tail     | An abort of each transaction that seems open      |
//! | The end of a log that may have grown further | A gap of 2³¹ offsets, so that none is used twice  |
//! | A tail that a crash has torn                 | No finding: it is left to recovery                |

mod loss;
mod markers;
mod mend;
mod sources;
mod walk;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use tidelog_protocol::Offset;

use super::format::{Salt, Stamp};
use super::{Entry, LogId, LogState, Store, Summary, TransactionOutcome};
use crate::disk::{Error, Result};
use sources::Source;

pub struct Verification {
    pub findings: Vec<Finding>,
    /// The producers whose transactions lost their markers and are taken as aborted, each with the
    /// offsets among which that transaction's records lie.
    pub presumed_aborted: Vec<(i64, Range<Offset>)>,
    /// How many bytes of entries are sound.
    pub sound_bytes: u64,
    store: Arc<Store>,
    id: LogId,
    /// What the repaired checkpoint will say, apart from the list of segments.
    state: LogState,
    sources: Vec<Source>,
    steps: Vec<Step>,
    /// Where a crash has torn the tail: in which source, and from which byte.
    tear: Option<(usize, u64)>,
    /// Files past the torn tail that belong to another segment or log.
    strays: Vec<PathBuf>,
    /// Whether the journal is damaged and the checkpoint does not say which logs used it, so that any
    /// log which was being written may have gone further.
    has_lost_journal: bool,
}

/// One piece of damage.
pub struct Finding {
    pub cause: Error,
    /// The offsets that the damage has cost.
    pub lost: Range<Offset>,
    /// Whether the end of `lost` is only an upper bound.
    pub is_open_ended: bool,
    /// Where a repair has put the damaged bytes.
    pub kept_in: Option<PathBuf>,
    /// The index of the source that has the damaged bytes, and their positions in it.
    bytes: Option<(usize, Range<u64>)>,
}

enum Step {
    /// A file that is sound as it is.
    Keep(Summary),
    /// Sound entries of a source.
    Copy(usize, Salt, Range<u64>),
    Gap(Gap),
}

struct Gap {
    offsets: Range<Offset>,
    stamp: Stamp,
    worst_case: WorstCase,
    /// The markers that take the gap's last offsets, each with the first offset of its transaction.
    markers: Vec<(TransactionOutcome, Offset)>,
}

/// Damage whose end is not known yet. The next sound entry header shows where it ends.
struct OpenDamage {
    /// The index of the finding that reports the damage.
    finding: usize,
    /// The damage cannot have cost any offset from this one on. `None` if the checkpoint sets no bound.
    limit: Option<Offset>,
    worst_case: WorstCase,
    /// Whether bytes may be missing, and not only changed.
    is_loss: bool,
}

/// The worst that a gap's lost entries may have included. Each variant covers the ones before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum WorstCase {
    Records,
    Commits,
    Aborts,
}

impl Verification {
    /// Reads the log that the checkpoint describes as `state`, and calls `visit` with each sound
    /// entry. If the checkpoint is damaged, so that `is_whole` is false, only its start and end are
    /// trusted.
    pub fn of(
        store: &Arc<Store>,
        id: LogId,
        state: LogState,
        is_whole: bool,
        has_lost_journal: bool,
        visit: &mut dyn FnMut(&Entry),
    ) -> Result<Verification> {
        let mut verification = Verification {
            findings: Vec::new(),
            presumed_aborted: Vec::new(),
            sound_bytes: 0,
            store: store.clone(),
            id,
            state,
            sources: Vec::new(),
            steps: Vec::new(),
            tear: None,
            strays: Vec::new(),
            has_lost_journal,
        };
        verification.find_sources(is_whole)?;
        walk::run(&mut verification, is_whole, visit)?;
        Ok(verification)
    }
}

impl Finding {
    fn new(cause: Error, bytes: Option<(usize, Range<u64>)>) -> Finding {
        Finding { cause, lost: Offset(0)..Offset(0), is_open_ended: false, kept_in: None, bytes }
    }
}
