//! Collects the history, and keeps track of who is getting on.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::history::{Event, Fact, Outcome};

#[derive(Default)]
pub struct Recorder {
    pub history: Vec<Event>,
    workers: BTreeMap<String, Standing>,
}

#[derive(Default)]
pub struct Standing {
    pub progressed: Option<Instant>,
    pub refused: Option<Instant>,
    pub last_error: Option<String>,
    pub has_stopped: bool,
    /// The longest time between two steps of progress.
    pub worst_stall: Duration,
    /// The offset last read, by topic and partition.
    pub positions: HashMap<(String, u32), u64>,
}

impl Recorder {
    pub fn record(&mut self, event: Event) {
        let (standing, now) = (self.standing(&event.worker), Instant::now());
        if event.fact.is_progress()
            && let Some(before) = standing.progressed.replace(now)
        {
            standing.worst_stall = standing.worst_stall.max(now - before);
        }
        match &event.fact {
            Fact::Wrote { outcome: Outcome::Refused, .. } => standing.refused = Some(now),
            Fact::Failed { error } => standing.last_error = Some(error.clone()),
            Fact::Stopped => standing.has_stopped = true,
            Fact::Read { record, offset } => {
                standing.positions.insert((record.topic.clone(), record.partition), *offset);
            }
            _ => {}
        }
        self.history.push(event);
    }

    pub fn standing(&mut self, worker: &str) -> &mut Standing {
        self.workers.entry(worker.to_owned()).or_default()
    }

    /// Writes the history as lines of JSON.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let mut file = BufWriter::new(File::create(path)?);
        for event in &self.history {
            serde_json::to_writer(&mut file, event)?;
            writeln!(file)?;
        }
        file.flush()
    }

    /// Says how much the history holds.
    pub fn summary(&self) -> String {
        let (mut records, mut transactions, mut bookmarks, mut reads) = ([0; 3], [0; 3], [0; 3], 0);
        for event in &self.history {
            match event.fact {
                Fact::Wrote { outcome, .. } => records[outcome as usize] += 1,
                Fact::Transacted { outcome, .. } => transactions[outcome as usize] += 1,
                Fact::Bookmarked { outcome, .. } => bookmarks[outcome as usize] += 1,
                Fact::Read { .. } => reads += 1,
                _ => {}
            }
        }
        let tell = |[done, refused, unknown]: [u64; 3], what, how| {
            format!("{done} {what} ({refused} {how}, {unknown} unknown)")
        };
        let records = tell(records, "records", "refused");
        let transactions = tell(transactions, "transactions", "aborted");
        format!("{records}, {transactions}, {} bookmarks, {reads} reads", bookmarks[0])
    }
}
