//! Moves a group's bookmarks past the records that were printed, and never past one that was not.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tidelog_client::{Bookmark, Consumer, Record, Retry};

use crate::exit;

/// How long the last commit waits for a broker that is away.
const LAST_COMMIT_PATIENCE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Whether records that the consumer has yielded are still waiting to be printed.
#[derive(Clone, Copy)]
pub enum Backlog {
    None,
    Some,
}

#[derive(Default)]
pub struct Committer {
    /// Records come in long runs from one partition, and only the last of a run needs a bookmark.
    latest: Option<Record>,
    /// The bookmarks of earlier runs that are not committed yet: at most one for each partition.
    pending: BTreeMap<(String, u32), Bookmark>,
    is_failing: bool,
}

impl Committer {
    pub fn printed(&mut self, record: Record) {
        let continues = |latest: &Record| {
            latest.partition() == record.partition() && latest.topic() == record.topic()
        };
        if !self.latest.as_ref().is_some_and(continues) {
            self.end_run();
        }
        self.latest = Some(record);
    }

    /// Commits along the way. While the broker is away it only warns, since the consumer is waiting
    /// for it too, and the next commit makes up for this one.
    pub async fn commit(&mut self, consumer: &mut Consumer, backlog: Backlog) -> Result<()> {
        let outcome = self.try_commit(consumer, backlog).await;
        let was_failing = std::mem::replace(&mut self.is_failing, outcome.is_err());
        match outcome {
            Err(error) if error.retry() == Retry::Never => return Err(error.into()),
            Err(error) if !was_failing => {
                exit::note(format_args!("warning: cannot commit for now: {error}"));
            }
            _ => {}
        }
        Ok(())
    }

    /// Commits for the last time.
    pub async fn finish(mut self, consumer: &mut Consumer, backlog: Backlog) -> Result<()> {
        let deadline = Instant::now() + LAST_COMMIT_PATIENCE;
        loop {
            match self.try_commit(consumer, backlog).await {
                Err(error) if error.retry() != Retry::Never && Instant::now() < deadline => {
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
                outcome => {
                    return outcome.context("cannot commit, so the group may see records again");
                }
            }
        }
    }

    async fn try_commit(
        &mut self,
        consumer: &mut Consumer,
        backlog: Backlog,
    ) -> tidelog_client::Result<()> {
        self.end_run();
        match backlog {
            // The consumer's own place is better, as it also passes gaps and expired records.
            Backlog::None => consumer.commit().await?,
            Backlog::Some => consumer.commit_bookmarks(self.pending.values().cloned()).await?,
        }
        self.pending.clear();
        Ok(())
    }

    fn end_run(&mut self) {
        if let Some(bookmark) = self.latest.take().as_ref().map(Record::bookmark) {
            self.pending.insert((bookmark.topic.clone(), bookmark.partition), bookmark);
        }
    }
}
