//! Holds a restored backup against the history. It must have all that was acknowledged before the backup
//! began, and may have what came later, but only as the history allows.

use anyhow::Result;
use tidelog_client::Client;

use super::Workload;
use super::audit::{find_bookmarks, judge};
use crate::check::Log;
use crate::history::{Event, Fact, Outcome, Write};

/// What a restored broker holds.
pub struct Restored {
    /// How long the history was when the backup began.
    began: usize,
    log: Log,
    bookmarks: Vec<Fact>,
}

impl Workload {
    pub fn history_len(&self) -> usize {
        self.lead.recorder.lock().history.len()
    }

    pub async fn read_restored(&self, client: &Client, began: usize) -> Result<Restored> {
        Ok(Restored {
            began,
            log: self.read_log(client).await?,
            bookmarks: find_bookmarks(client).await?,
        })
    }

    /// The writers have stopped, so the history has every record that was sent.
    pub fn audit_restored(&self, Restored { began, log, bookmarks }: Restored) -> Result<()> {
        let mut history = self.lead.recorder.lock().history.clone();
        let later = history.split_off(began).into_iter();
        history
            .extend(later.filter_map(|Event { worker, fact }| {
                Some(Event { worker, fact: in_doubt(fact)? })
            }));
        history
            .extend(bookmarks.into_iter().map(|fact| Event { worker: "restore".to_owned(), fact }));
        judge(&history, &[], &log)
    }
}

/// What a fact says of a backup that may have been taken before it.
fn in_doubt(fact: Fact) -> Option<Fact> {
    let doubt = |outcome| if outcome == Outcome::Done { Outcome::Unknown } else { outcome };
    Some(match fact {
        Fact::Wrote { write, outcome } => {
            Fact::Wrote { write: Write { offset: None, ..write }, outcome: doubt(outcome) }
        }
        Fact::Transacted { writes, outcome } => {
            Fact::Transacted { writes, outcome: doubt(outcome) }
        }
        Fact::Bookmarked { group, number, outcome } => {
            Fact::Bookmarked { group, number, outcome: doubt(outcome) }
        }
        _ => return None,
    })
}
