//! A job, and how it is run.

use std::time::Duration;

use parking_lot::Mutex;
use tidelog_streams::TopologyBuilder;

use super::input::InputReader;
use super::run::{self, Options, Plan};
use super::{Input, Stream, Summary};
use crate::debug::brief_debug;
use crate::{Client, Error, Reset, Result};

const MAX_INTERVAL: Duration = Duration::from_secs(86_400);

/// Inputs, steps and outputs, and the options that they run with. The [module](super) has an example.
#[derive(Default)]
#[must_use]
pub struct Job {
    builder: TopologyBuilder,
    /// In the order of the topology's inputs.
    readers: Mutex<Vec<InputReader>>,
    options: Options,
}

impl Job {
    /// A job that reads nothing yet.
    pub fn new() -> Job {
        Job::default()
    }

    /// Adds an input.
    pub fn read<T: 'static>(&self, input: Input<T>) -> Stream<T> {
        let mut readers = self.readers.lock();
        let (stream, reader) = input.add_to(&self.builder);
        readers.push(reader);
        stream
    }

    /// Runs the job in a group, exactly once. Copies with the same group share the work, and a
    /// later run resumes where this one ends. The names of the job's own topics begin with the
    /// group's, so it must be valid in a topic's name.
    pub fn group(mut self, name: impl Into<String>) -> Job {
        self.options.group = Some(name.into());
        self
    }

    /// A name that this copy keeps over restarts. After a crash it then goes on at once, without waiting for its
    /// session and its transaction to time out.
    pub fn static_id(mut self, id: impl Into<String>) -> Job {
        self.options.static_id = Some(id.into());
        self
    }

    /// Sets how many shards each step spreads its keys over, and so how many copies can share the
    /// step. Only the group's first run uses this. The default is the most partitions that an input
    /// has.
    pub fn shards(mut self, count: u32) -> Job {
        self.options.shards = Some(count.max(1));
        self
    }

    /// Names the version of the job's own functions. State that was made under another revision is
    /// refused, like state that was made with other windows. Change it when a change to the code
    /// outdates the state.
    pub fn revision(mut self, text: impl Into<String>) -> Job {
        self.options.revision = text.into();
        self
    }

    /// What to do when records of an input expire before they are read. The default is to fail.
    pub fn reset(mut self, policy: Reset) -> Job {
        self.options.reset = policy;
        self
    }

    /// How often it commits. The default is 100 ms. In a group, each step adds about this much delay.
    pub fn commit_interval(mut self, interval: Duration) -> Job {
        self.options.commit_interval = interval.clamp(Duration::from_millis(1), MAX_INTERVAL);
        self
    }

    /// How long a partition is silent, with nothing left to read, before it stops holding back the
    /// watermark. The default is 30 seconds.
    pub fn idle_after(mut self, silence: Duration) -> Job {
        self.options.idle_after = silence;
        self
    }

    /// How long the group waits for a copy that has crashed or is cut off. The default is 10 seconds.
    pub fn session_timeout(mut self, timeout: Duration) -> Job {
        self.options.session_timeout = timeout;
        self
    }

    /// How long one commit may take, and so how long a copy that crashes in one holds back readers. The default is 10
    /// seconds.
    pub fn transaction_timeout(mut self, timeout: Duration) -> Job {
        self.options.transaction_timeout = timeout;
        self
    }

    /// How many entries this copy keeps in memory: open windows, keys of a running aggregate or with open sessions, and
    /// chunks of a join's records. With more it fails, unless it has a folder for them. The default is 5 million.
    pub fn max_entries(mut self, count: usize) -> Job {
        self.options.max_entries = count;
        self
    }

    /// Moves the state to files in this folder whenever it passes
    /// [`max_entries`](Job::max_entries). The files have no names, and disappear when the job ends.
    #[cfg(feature = "disk-state")]
    pub fn state_dir(mut self, folder: impl Into<std::path::PathBuf>) -> Job {
        self.options.state_dir = Some(folder.into());
        self
    }

    /// Calls `tell` after each commit, with the totals so far.
    pub fn on_commit(mut self, tell: impl FnMut(&Summary) + Send + 'static) -> Job {
        self.options.on_commit = Mutex::new(Box::new(tell));
        self
    }

    /// Calls `tell` with each error that the job survives: an unreachable broker, a failed commit,
    /// expired records, a filter's path that no record had, and the first undecodable record of
    /// each commit.
    pub fn on_trouble(mut self, tell: impl FnMut(&Error) + Send + 'static) -> Job {
        self.options.on_trouble = Mutex::new(Box::new(tell));
        self
    }

    /// Runs until it fails, or every input has reached the end that its [`Source`](crate::Source) gives it. Without a
    /// group, that closes every window. In one, open windows stay open for the next run.
    ///
    /// The job's functions run in this future, one at a time. Dropping it loses nothing that was committed.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a mistake in the job,
    /// [`StateMismatch`](crate::ErrorKind::StateMismatch), [`Undecodable`](crate::ErrorKind::Undecodable),
    /// [`JobFailed`](crate::ErrorKind::JobFailed), and whatever the broker refuses for good.
    pub async fn run(self, client: &Client) -> Result<Summary> {
        self.run_until(client, std::future::pending()).await
    }

    /// Like [`Job::run`], but once `stop` completes it commits, leaves its group and returns. Open windows stay open.
    pub async fn run_until(
        self,
        client: &Client,
        stop: impl Future<Output = ()>,
    ) -> Result<Summary> {
        let (topology, readers) = (self.builder.build()?, self.readers.into_inner());
        run::run(Plan::make(client, topology, readers, self.options), stop).await
    }
}

brief_debug!(Job, group: options.group);
