//! Carries records from the reading thread to the producer.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tidelog_client::Timestamp;
use tokio::sync::mpsc;

use super::args::Args;
use super::newest::{MAX_KEYS, NewestRecords};
use super::progress::Progress;
use super::repeat;
use super::target::Target;
use crate::input::{self, Chunk, Format, Record, Source};
use crate::report::human;
use crate::signals::Signals;
use crate::sink::Sink;

/// How far reading may run ahead of sending, in chunks of about 1 MiB or one line.
const CHUNKS_AHEAD: usize = 2;
/// A live copy has no end to wait for, so it repeats overtaken records after this long without input.
const PAUSE: Duration = Duration::from_millis(200);

/// What the reading thread sends. Its last message is the end, or an error.
type Message = Result<Option<Chunk>, input::Error>;

/// What to read, and where it goes.
pub struct Job {
    pub source: Source,
    pub format: Format,
    pub target: Target,
}

pub enum Outcome {
    InputEnded,
    Interrupted { last_line: u64 },
}

struct Session<'a, S> {
    args: &'a Args,
    target: Target,
    producer: &'a S,
    progress: Progress,
    /// The line on which the last record that the producer took begins.
    last_line: u64,
    newest: NewestRecords,
    /// How many records of a compacted topic's copy were left out, and how many were sent again.
    left_out: u64,
    repeated: u64,
}

/// Sends the input and waits for the answers. The inner error names a line, and every record before
/// that line has been acknowledged. After an outer error, the producer's tally says what was stored.
pub async fn run(job: Job, args: &Args, producer: &impl Sink) -> Result<Result<Outcome>> {
    let (stop, give_up) = (Signals::listen()?, Signals::listen()?);
    let Job { source, format, target } = job;
    let progress = Progress::start(&source);
    let newest = NewestRecords::new(target.topic.partitions, MAX_KEYS);
    let mut session = Session {
        args,
        target,
        producer,
        progress,
        last_line: 0,
        newest,
        left_out: 0,
        repeated: 0,
    };
    let messages = session.start_reading(source, format)?;

    let work = async {
        let ending = session.forward(messages, stop).await;
        producer.flush().await?;
        if ending.is_ok() {
            session.repeat_overtaken().await?;
        }
        session.report_changes();
        Ok(ending)
    };
    tokio::select! {
        outcome = work => outcome,
        () = give_up.run_out() => Err(anyhow!("gave up waiting for the broker to answer")),
    }
}

impl<S: Sink> Session<'_, S> {
    /// The thread is never joined, since nothing can wake it from a read of a silent pipe.
    fn start_reading(&self, source: Source, format: Format) -> Result<mpsc::Receiver<Message>> {
        let (sender, messages) = mpsc::channel(CHUNKS_AHEAD);
        let (options, template) = (self.args.input.clone(), self.args.template.clone());
        let (target, is_file) = (self.target.clone(), source.size.is_some());
        let file = Arc::new(source.file);
        let input = self.progress.watch(Arc::clone(&file));
        let read = move || {
            let send = |message| sender.blocking_send(message).ok().context("sending has stopped");
            let deliver = |chunk| send(Ok(Some(chunk)));
            let check = |record: Record| {
                // Only an event time that the input gives needs the clock.
                let now = record.event_time.map_or(Timestamp(0), |_| SystemTime::now().into());
                target.check(&template.fill(&target, record, now, &mut Vec::new()), now)
            };
            let outcome = match is_file {
                true => input::read_file(input, format, &options, check, deliver),
                false => {
                    input::read_pipe(input, |wait| is_ready(&file, wait), format, &options, deliver)
                }
            };
            let _ = send(outcome.map(|()| None));
        };
        let thread = std::thread::Builder::new().name("input".to_owned());
        thread.spawn(read).context("cannot start a thread to read the input")?;
        Ok(messages)
    }

    /// Hands the producer every record up to the end of the input, a signal or a failure.
    async fn forward(
        &mut self,
        mut messages: mpsc::Receiver<Message>,
        mut stop: Signals,
    ) -> Result<Outcome> {
        let mut is_stopping = false;
        loop {
            tokio::select! {
                biased;
                _ = stop.next(), if !is_stopping => {
                    // What has been read already still arrives.
                    messages.close();
                    is_stopping = true;
                }
                message = messages.recv() => match message.transpose()? {
                    Some(Some(chunk)) => self.send(&chunk).await?,
                    Some(None) => return Ok(Outcome::InputEnded),
                    None if is_stopping => return Ok(Outcome::Interrupted { last_line: self.last_line }),
                    None => panic!("the reading thread has died"),
                },
                // Flushing while the input pauses reveals a refusal at once.
                Err(error) = self.flush() => return Err(error.into()),
                () = tokio::time::sleep(PAUSE), if self.newest.has_stale() => self.repeat_before_next_line().await?,
            }
        }
    }

    async fn send(&mut self, chunk: &Chunk) -> Result<()> {
        for warning in &chunk.warnings {
            self.progress.note(format_args!("warning: {warning}"));
        }
        let (now, mut headers) = (SystemTime::now().into(), Vec::new());
        let (is_compacted, was_tracking_all) =
            (self.target.topic.compacted, self.newest.untracked == 0);
        for (line, read) in chunk.records() {
            let record = self.args.template.fill(&self.target, read, now, &mut headers);
            let candidate =
                if is_compacted { self.newest.candidate(read.origin, &record) } else { None };
            if candidate.as_ref().is_some_and(|it| self.newest.is_superseded(it)) {
                self.left_out += 1;
            } else {
                let delivery =
                    self.producer.send(record).await.with_context(|| format!("line {line}"))?;
                if let Some(candidate) = &candidate {
                    self.newest.remember(candidate, delivery);
                }
            }
            self.last_line = line;
        }
        if was_tracking_all && self.newest.untracked > 0 {
            self.progress.note(format_args!(
                "warning: the input has more than {MAX_KEYS} keys; if a further key lies in \
                 several partitions of the source, the copy may give it an older value, even if \
                 it was deleted; copy the topic in parts, with consume --filter on the key"
            ));
        }
        if self.newest.has_too_many_stale() {
            self.repeat_before_next_line().await?;
        }
        self.progress.set_stored(self.producer.tally().stored);
        Ok(())
    }

    async fn repeat_before_next_line(&mut self) -> Result<()> {
        self.repeat_overtaken().await.with_context(|| format!("line {}", self.last_line + 1))
    }

    async fn repeat_overtaken(&mut self) -> Result<()> {
        if self.newest.has_stale() {
            let repeated = repeat::overtaken(&mut self.newest, &self.target, self.producer).await;
            self.repeated += repeated.context(
                "the copy may have older values for keys that lie in several partitions, because \
                 their newest records could not be read back and sent again",
            )?;
        }
        Ok(())
    }

    /// Explains why the number of records stored differs from that in the input.
    fn report_changes(&self) {
        if self.left_out > 0 {
            let records = human::count(self.left_out, "record");
            self.progress.note(format_args!(
                "left out {records} whose key has a newer one from another partition"
            ));
        }
        if self.repeated > 0 {
            let records = human::count(self.repeated, "record");
            self.progress
                .note(format_args!("repeated {records} so that each key's newest is stored last"));
        }
    }

    async fn flush(&self) -> tidelog_client::Result<()> {
        self.producer.flush().await?;
        self.progress.set_stored(self.producer.tally().stored);
        Ok(())
    }
}

/// Waits up to `wait` for `pipe` to have bytes or to end, and tells whether it did.
fn is_ready(pipe: &File, wait: Duration) -> bool {
    let timeout = Timespec::try_from(wait).unwrap_or_default();
    poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&timeout)).is_ok_and(|ready| ready > 0)
}
