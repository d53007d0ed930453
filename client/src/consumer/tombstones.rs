//! Notices when compaction has purged a tombstone that a reader was still to read.
//!
//! A purged tombstone matters only if the reader may have seen the value that it deleted. A reader
//! that started after the tombstone's part of the log was compacted cannot have seen that value.

use tidelog_proto::v1;

use crate::{Offset, Position, Timestamp};

/// What a reader knows of the records before its position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum TombstoneWatch {
    /// The reader has read none of them.
    #[default]
    Fresh,
    /// The reader resumes an earlier one, which was at this position at this time.
    Resumed(Timestamp),
    /// Every tombstone below this offset that the reader needs has been read or reported.
    SafeBelow(Offset),
}

impl TombstoneWatch {
    /// A start at an offset is assumed to resume an earlier reader, at an unknown time.
    pub fn starting_at(position: Position) -> TombstoneWatch {
        match position {
            Position::Offset(_) => TombstoneWatch::Resumed(Timestamp::MIN),
            _ => TombstoneWatch::Fresh,
        }
    }

    /// Checks a reply that begins at `from`. If a tombstone may have been missed, returns the
    /// offset below which it lay.
    pub fn check(&mut self, from: Offset, compaction: v1::Compaction) -> Option<Offset> {
        let purged_to = Offset(compaction.tombstones_purged_to);
        let safe_below = match *self {
            TombstoneWatch::Resumed(time) if from > Offset(0) => {
                let is_purged_since = compaction.tombstones_purged_at >= time.0;
                if is_purged_since { Offset(0) } else { purged_to }
            }
            TombstoneWatch::SafeBelow(offset) if from > Offset(0) => offset,
            _ => Offset(compaction.compacted_to).max(purged_to),
        };
        *self = TombstoneWatch::SafeBelow(safe_below.max(purged_to));
        (purged_to > safe_below.max(from)).then_some(purged_to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compaction(compacted_to: u64, purged_to: u64) -> v1::Compaction {
        v1::Compaction { compacted_to, tombstones_purged_to: purged_to, tombstones_purged_at: 1000 }
    }

    #[test]
    fn a_new_reader_misses_only_what_was_compacted_after_it_began() {
        let mut watch = TombstoneWatch::Fresh;
        assert_eq!(watch.check(Offset(0), compaction(50, 20)), None);
        assert_eq!(watch.check(Offset(10), compaction(90, 50)), None);
        assert_eq!(watch.check(Offset(20), compaction(90, 60)), Some(Offset(60)));
        assert_eq!(watch.check(Offset(30), compaction(90, 60)), None, "it is told once");
        assert_eq!(watch.check(Offset(70), compaction(90, 70)), None, "it had read that one");
    }

    #[test]
    fn a_bookmark_misses_only_what_was_purged_after_its_commit() {
        for (committed_at, missed) in [(999, Some(Offset(20))), (1001, None)] {
            let mut watch = TombstoneWatch::Resumed(Timestamp(committed_at));
            assert_eq!(watch.check(Offset(10), compaction(50, 20)), missed);
        }
    }
}
