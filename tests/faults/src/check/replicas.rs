//! Holds the replicas of each log against each other.

use std::collections::{BTreeMap, HashMap};

use super::{Anomaly, Findings};

/// What one node has on its disk of one log.
pub struct Replica {
    pub log: String,
    pub holder: String,
    pub contents: Contents,
    /// By offset.
    pub entries: BTreeMap<u64, Entry>,
}

/// What a replica has to have of its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    Everything,
    /// Each key's latest entry. Each replica is compacted in its own time.
    Latest,
    /// Any part of it, as in a copy that is still being made, or a log that drops its tombstones.
    Some,
}

/// A batch, or in a compacted log a record.
#[derive(PartialEq, Eq)]
pub struct Entry {
    pub key: Vec<u8>,
    pub digest: u64,
}

/// Reports the first offset at which each replica departs from each other one.
pub fn compare_replicas(replicas: &[Replica]) -> Findings {
    let mut cases = Vec::new();
    for one in replicas {
        for other in replicas.iter().filter(|it| it.log == one.log && it.holder != one.holder) {
            cases.extend(departure(one, other));
        }
    }
    Findings::from_iter((!cases.is_empty()).then_some((Anomaly::DivergedReplicas, cases)))
}

/// Finds an entry of `one` that `other` contradicts, or lacks though it should have it.
fn departure(one: &Replica, other: &Replica) -> Option<String> {
    let latest: HashMap<_, _> = other.entries.iter().map(|(at, it)| (&it.key, at)).collect();
    one.entries.iter().find_map(|(offset, entry)| {
        let how = match (other.entries.get(offset), other.contents) {
            (Some(same), _) if same == entry => return None,
            (Some(_), _) => "has something else",
            (None, Contents::Some) => return None,
            (None, Contents::Latest) if latest.get(&entry.key) > Some(&offset) => return None,
            (None, _) => "has nothing",
        };
        Some(format!("at {offset} of {} on {}, {} {how}", one.log, one.holder, other.holder))
    })
}
