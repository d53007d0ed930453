//! Counting what a queue holds.
//!
//! A queue knows only the records before its cursors. The first of those after them are read here, to
//! tell which are delayed and which the filter picks. All further ones count as waiting.

use std::time::Duration;

use tidelog_coordinator::queue::{Cursor, Queue, QueueDef, dead_letter_topic};
use tidelog_protocol::{Error, Offset, Result, Timestamp};

use super::Queues;
use super::scan::{MAX_SCAN_BYTES, Source};
use crate::filter::Filter;
use crate::groups::{GetProgress, Progress};

/// How much is read past one queue's cursors.
#[derive(Clone, Copy)]
pub enum Thoroughness {
    /// For a list of queues.
    Brief,
    Full,
}

pub struct QueueStatus {
    pub def: QueueDef,
    pub depth: Depth,
    /// Why the counts leave out a partition, or else why dead letters cannot be stored.
    pub error: Option<Error>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Depth {
    /// These are due, and wait for a worker or for an earlier record of their key.
    pub waiting: u64,
    pub delayed: u64,
    pub in_flight: u64,
    /// The dead letters that have not been handed back.
    pub dead: u64,
    pub expired: u64,
    /// For how long the record that has waited longest for a worker has been due.
    pub oldest_age: Duration,
}

impl Depth {
    fn of_tracked(queue: &Queue, now: Timestamp) -> Depth {
        let (delayed, in_flight) = (queue.delayed_count(now), queue.leased_count());
        Depth {
            waiting: (queue.open_count() - delayed - in_flight) as u64,
            delayed: delayed as u64,
            in_flight: in_flight as u64,
            dead: queue.dead_count() as u64,
            expired: queue.expired,
            oldest_age: queue.first_due().map(|due_at| now.since(due_at)).unwrap_or_default(),
        }
    }

    fn add_waiting(&mut self, count: u64, age: Duration) {
        self.waiting += count;
        self.oldest_age = self.oldest_age.max(age);
    }
}

impl Queues {
    /// Each queue's number and definition, in the order of their names.
    pub async fn list(&self) -> Result<Vec<(u64, QueueDef)>> {
        let all =
            self.log.read(|state| Ok(state.iter().map(|it| (it.number, it.def.clone())).collect()));
        all.committed().await
    }

    pub async fn status(&self, number: u64, thoroughness: Thoroughness) -> Result<QueueStatus> {
        let now = self.now();
        let look = self.log.read(|state| {
            let queue = state.numbered(number)?;
            let topic = self.topic_of(&queue.def);
            let partitions = topic.as_ref().map_or(0, |topic| topic.def.partitions());
            let cursors = Vec::from_iter((0..partitions).map(|partition| queue.cursor(partition)));
            let dead_letters = self.partitions.topic_named(&dead_letter_topic(&queue.def.name));
            let dead_letters =
                dead_letters.map(|topic| (queue.redrive_cursor(topic.def.id), topic));
            Ok((queue.def.clone(), Depth::of_tracked(queue, now), topic, cursors, dead_letters))
        });
        let (def, mut depth, topic, cursors, dead_letters) = look.committed().await?;

        let (filter, mut error) = (Filter::parse(&def.filter)?, topic.as_ref().err().cloned());
        let mut budget = match thoroughness {
            Thoroughness::Brief => MAX_SCAN_BYTES / 4,
            Thoroughness::Full => 8 * MAX_SCAN_BYTES,
        };
        for (topic, (partition, cursor)) in topic.iter().cycle().zip((0..).zip(cursors)) {
            let source = Source { topic: topic.clone(), partition };
            let counted =
                self.count_unread(&source, cursor, &filter, &mut budget, &mut depth).await;
            error = error.or(counted.err());
        }
        if let Some((cursor, topic)) = dead_letters {
            let counted =
                self.count_dead(&Source { topic, partition: 0 }, cursor, &mut depth).await;
            error = error.or(counted.err());
        }
        let runtime = self.runtimes.lock().get(&number).cloned();
        let error = error.or_else(|| runtime?.dead_letter_failure.lock().clone());
        Ok(QueueStatus { def, depth, error })
    }

    async fn progress(&self, source: &Source, offset: u64, epoch: u64) -> Result<Progress> {
        let query = GetProgress::at(Offset(offset), epoch);
        Ok(self.partitions.ask(&source.topic, source.partition, query).await?.1)
    }

    async fn count_unread(
        &self,
        source: &Source,
        Cursor { mut next, mut epoch, .. }: Cursor,
        filter: &Filter,
        budget: &mut u64,
        depth: &mut Depth,
    ) -> Result<()> {
        while *budget > 0 {
            let scan = self.scan(source, Offset(next), epoch, filter).await?;
            if scan.next == Offset(next) {
                return Ok(());
            }
            let now = self.now();
            for found in scan.records.iter().map(|record| record.found(now, false, false)) {
                match found.schedule.as_ref().map_or(now, |it| it.due_at) {
                    _ if found.has_expired(now) => depth.expired += 1,
                    due_at if due_at > now => depth.delayed += 1,
                    due_at => depth.add_waiting(1, now.since(due_at)),
                }
            }
            depth.expired += scan.from.since(Offset(next));
            (next, epoch, *budget) =
                (scan.next.0, scan.epoch, budget.saturating_sub(scan.cost.max(1)));
        }
        let rest = self.progress(source, next, epoch).await?;
        depth.expired += rest.start.since(Offset(next));
        depth.add_waiting(rest.lag, rest.age);
        Ok(())
    }

    async fn count_dead(&self, source: &Source, cursor: Cursor, depth: &mut Depth) -> Result<()> {
        let Progress { start, end, lag, .. } = self.progress(source, cursor.until, 0).await?;
        depth.dead += lag;
        depth.waiting += Offset(cursor.until).min(end).since(start.max(Offset(cursor.next)));
        Ok(())
    }
}
