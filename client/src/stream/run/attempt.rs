//! One attempt to run a job, with one consumer, one producer and one engine. The attempt alternates
//! between reading records and committing, until the job ends or something fails.

use std::pin::{Pin, pin};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::future::FusedFuture;
use tidelog_streams::engine::{Engine, Node};
use tokio::time::Instant;

use super::bookmarks::CommittedBookmarks;
use super::finish;
use super::idle::{self, IdleDetector, OUTAGE};
use super::plan::{Plan, now};
use super::restore::{self, HAS_STATE};
use super::throttle::Throttle;
use super::writer::Writer;
use crate::consumer::PartitionStatus;
use crate::stream::Summary;
use crate::{
    Bookmark, Commits, Consumer, ErrorKind, Event, Missed, Record, Result, TopicPartition,
};

/// How long the broker is unreachable before a job reports it, and before a job with an end fails.
const REPORT_OUTAGE_AFTER: Duration = Duration::from_secs(10);
const FAIL_OUTAGE_AFTER: Duration = Duration::from_secs(60);
/// How often a copy that has reached its ends commits, and asks whether the others have too.
const LAST_INTERVAL: Duration = Duration::from_millis(20);
/// While inputs are paused, a gap this long between records means that the other partitions have
/// run out. The job then commits early, so that the paused inputs can resume.
const DRAINED_AFTER: Duration = Duration::from_millis(5);

/// Why reading paused for a commit.
enum Pause {
    Due,
    Assigned(Vec<TopicPartition>),
    Revoked(Vec<TopicPartition>),
    Ended,
    Stopped,
}

pub struct Attempt<'a> {
    plan: &'a Plan,
    consumer: Consumer,
    /// Bounded because it is emptied at each commit, and a partition resets at most once for each
    /// reply.
    missed: mpsc::Receiver<Missed>,
    writer: Writer,
    engine: Engine,
    idle_detector: IdleDetector,
    committed: CommittedBookmarks,
    throttle: Throttle,
    /// Whether every input partition of this copy has been read to its end.
    is_at_end: bool,
}

impl<'a> Attempt<'a> {
    pub async fn start(plan: &'a Plan) -> Result<Attempt<'a>> {
        // The transactional id is taken first, which aborts whatever the previous attempt left
        // open.
        let (writer, options) = (Writer::start(plan).await?, &plan.options);
        let (tell, missed) = mpsc::channel();
        let max_wait = if plan.ends.is_some() { FAIL_OUTAGE_AFTER } else { REPORT_OUTAGE_AFTER };
        let mut consumer = plan.client.consumer().filter(plan.filter()).reconnect_timeout(max_wait);
        consumer = consumer.reset(options.reset).on_missed(move |it| drop(tell.send(it)));
        let hooks = Arc::clone(options);
        consumer = consumer.on_missing_path(move |path| {
            let why = format!("no record had the field {path}, which the filter names");
            hooks.report(&ErrorKind::InvalidArgument.because(why));
        });
        consumer = consumer.unfiltered_topics(plan.unfiltered_topics());
        let inputs = plan.readers.iter().map(|reader| reader.source.clone());
        for source in inputs.chain(plan.steps.iter().map(|step| step.shuffle.as_str().into())) {
            consumer = consumer.subscribe(source);
        }
        if let Some(group) = &options.group {
            consumer = consumer.group(group).commits(Commits::Manual);
            consumer = consumer.session_timeout(options.session_timeout);
            consumer = consumer.static_id(options.static_id.clone().unwrap_or_default());
        }
        Ok(Attempt {
            plan,
            consumer: consumer.build().await?,
            missed,
            writer,
            engine: Engine::new(Arc::clone(&plan.topology), plan.layout.clone(), now()),
            idle_detector: IdleDetector::default(),
            committed: CommittedBookmarks::new(),
            throttle: Throttle::default(),
            is_at_end: false,
        })
    }

    pub async fn run(
        mut self,
        stop: Pin<&mut impl FusedFuture<Output = ()>>,
        summary: &mut Summary,
    ) -> Result<()> {
        let outcome = self.work(stop, summary).await;
        if outcome.is_ok() {
            self.committed.trim(self.plan).await;
            // Whatever these fail to release, a timeout releases later.
            let _ = tokio::time::timeout(OUTAGE, self.writer.close()).await;
        }
        let _ = self.consumer.close().await;
        outcome
    }

    async fn work(
        &mut self,
        mut stop: Pin<&mut impl FusedFuture<Output = ()>>,
        summary: &mut Summary,
    ) -> Result<()> {
        loop {
            let pause = self.read(stop.as_mut()).await?;
            if let Pause::Assigned(assigned) = &pause {
                // The new partitions have nothing to commit yet, and restoring needs the rest saved.
                self.commit(assigned, summary).await?;
                let (engine, consumer) = (&mut self.engine, &mut self.consumer);
                restore::restore_assigned(self.plan, engine, consumer, assigned).await?;
                self.throttle.reset();
                self.is_at_end = false;
                continue;
            }
            self.update_inputs(matches!(pause, Pause::Ended)).await;
            self.commit(&[], summary).await?;
            self.throttle.apply(self.plan, &mut self.engine, &mut self.consumer);
            match pause {
                Pause::Stopped => return Ok(()),
                Pause::Ended if self.plan.options.group.is_none() => return Ok(()),
                Pause::Revoked(revoked) => {
                    revoked.iter().for_each(|it| {
                        self.engine.release(self.plan.node(&it.topic), it.partition)
                    });
                    self.consumer.release_revoked();
                }
                _ if self.is_at_end && finish::has_finished(self.plan).await? => return Ok(()),
                // Another copy has work left, which may yet come to this one.
                Pause::Ended => tokio::time::sleep(LAST_INTERVAL).await,
                _ if self.committed.is_trim_due() => self.committed.trim(self.plan).await,
                _ => {}
            }
        }
    }

    async fn read(&mut self, mut stop: Pin<&mut impl FusedFuture<Output = ()>>) -> Result<Pause> {
        let interval = self.plan.options.commit_interval;
        let due =
            Instant::now() + if self.is_at_end { interval.min(LAST_INTERVAL) } else { interval };
        let (mut timer, mut may_run_out) = (pin!(tokio::time::sleep_until(due)), false);
        loop {
            self.engine.set_clock(now());
            while !self.engine.is_full()
                && let Some(record) = self.consumer.next_buffered_unchecked()
            {
                self.take(&record)?;
            }
            let is_due = self.engine.is_full() || Instant::now() >= due;
            if may_run_out {
                timer.as_mut().reset(due.min(Instant::now() + DRAINED_AFTER));
            }
            let event = tokio::select! {
                biased;
                () = &mut stop => return Ok(Pause::Stopped),
                () = std::future::ready(()), if is_due => return Ok(Pause::Due),
                event = self.consumer.next_event() => event,
                () = &mut timer => return Ok(Pause::Due),
            };
            self.engine.set_clock(now());
            match event {
                None => return Ok(Pause::Ended),
                Some(Ok(Event::Record(record))) => {
                    self.take(&record)?;
                    may_run_out |= self.throttle.is_pausing();
                }
                Some(Ok(Event::Assigned(partitions))) => return Ok(Pause::Assigned(partitions)),
                Some(Ok(Event::Revoked(partitions))) => return Ok(Pause::Revoked(partitions)),
                Some(Ok(Event::Lost(partitions))) => {
                    let first = &partitions[0];
                    let why =
                        format!("this copy has lost {first}, and begins again at the bookmarks");
                    let lost = ErrorKind::PartitionLost.because(why);
                    return Err(self.consumer.fatal_error().unwrap_or(lost));
                }
                Some(Err(error))
                    if error.kind() == ErrorKind::Unavailable && self.plan.ends.is_none() =>
                {
                    self.plan.options.report(&error);
                }
                Some(Err(error)) => return Err(error),
            }
        }
    }

    #[inline]
    fn take(&mut self, record: &Record) -> Result<()> {
        match self.plan.node(record.topic()) {
            Node::Input(input) => {
                let (state, out) = self.engine.begin_record(input, record.partition());
                (self.plan.readers[input].ingest)(record, state, out)
            }
            Node::Step(step) => {
                self.throttle.arrived(step, record.partition());
                self.committed.untrimmed_bytes += record.value().map_or(0, <[u8]>::len);
                self.engine.take_shuffled(step, record.partition(), record.key(), record.value())
            }
        }
    }

    /// Gives each input partition its position, and checks for idle partitions.
    async fn update_inputs(&mut self, has_ended: bool) {
        let (partition_statuses, now) =
            (self.consumer.partition_statuses(), self.engine.set_clock(now()));
        let is_alone = self.plan.options.group.is_none();
        let was_at_end = self.is_at_end;
        self.is_at_end = self.plan.ends.is_some() && !self.consumer.expects_more();
        for status in &partition_statuses {
            let Node::Input(input) = self.plan.node(&status.bookmark.topic) else { continue };
            let state = self.engine.input_partition(input, status.bookmark.partition, "");
            state.has_position = status.has_position || is_alone;
            state.set_position(status.bookmark.offset.0, status.unread);
            self.is_at_end &= status.has_ended;
            if is_alone && (has_ended || status.has_ended) {
                state.finish();
            } else if status.has_ended && self.plan.ends.is_none() {
                state.set_idle_for_good();
            }
        }
        if self.plan.topology.steps.is_empty() {
            return;
        }
        // At the end the clocks move once more and then stop, or each commit would send yet another
        // watermark.
        let is_due =
            if self.is_at_end { !was_at_end } else { self.idle_detector.is_due(self.plan, now) };
        if is_due {
            self.idle_detector.check(self.plan, &mut self.engine, &partition_statuses, now).await;
        }
        idle::confirm_idle_partitions(self.plan, &mut self.engine).await;
    }

    /// Commits all that is done or due, in as many transactions as that takes.
    async fn commit(&mut self, unopened: &[TopicPartition], summary: &mut Summary) -> Result<()> {
        self.report_missed()?;
        loop {
            let (contents, is_all) = self.engine.prepare()?;
            let bookmarks = self.bookmarks(unopened);
            if self.committed.update(self.plan, &bookmarks) || !contents.messages.is_empty() {
                // Every partition is named, so that a copy that has lost any of them commits nothing.
                let request = (!bookmarks.is_empty())
                    .then(|| self.consumer.commit_request(self.plan.group(), bookmarks));
                let began = Instant::now();
                self.writer.write(self.plan, &contents.messages, request).await?;
                self.throttle.sent(&contents.messages);
                if began.elapsed() > OUTAGE {
                    self.idle_detector.reset(&mut self.engine);
                }
            }
            contents.undecodable.iter().for_each(|error| self.plan.options.report(error));
            *summary += contents.counts;
            self.plan.options.on_commit.lock()(summary);
            if is_all {
                return Ok(());
            }
            self.consumer.keep_alive();
            tokio::task::yield_now().await;
        }
    }

    fn bookmarks(&mut self, unopened: &[TopicPartition]) -> Vec<Bookmark> {
        if self.plan.options.group.is_none() {
            return Vec::new();
        }
        let annotate = |PartitionStatus { bookmark, has_position, .. }| {
            let (topic, partition) = (&bookmark.topic, bookmark.partition);
            let metadata = match self.plan.node(topic) {
                _ if unopened.iter().any(|it| it.partition == partition && it.topic == *topic) => {
                    return None;
                }
                Node::Step(_) => HAS_STATE.into(),
                Node::Input(_) if !has_position => return None,
                Node::Input(input) => self.engine.input_partition(input, partition, "").metadata(),
            };
            Some(bookmark.with_metadata(metadata))
        };
        self.consumer.partition_statuses().into_iter().filter_map(annotate).collect()
    }

    fn report_missed(&mut self) -> Result<()> {
        for missed in self.missed.try_iter() {
            let Missed { topic, partition, from, offsets, only_tombstones } = &missed;
            if let Node::Step(step) = self.plan.node(topic) {
                let what = format!("{offsets} offsets in partition {partition} of topic {topic:?}");
                return Err(self.plan.steps[step]
                    .unusable(self.plan.group(), format!("{what} were deleted unread")));
            }
            let (start, end) = (*from + *offsets, *from + *offsets);
            let kind = match only_tombstones {
                true => ErrorKind::TombstonesMissed,
                false => ErrorKind::OffsetOutOfRange { requested: *from, start, end },
            };
            self.plan.options.report(&kind.because(missed.to_string()));
        }
        Ok(())
    }
}
