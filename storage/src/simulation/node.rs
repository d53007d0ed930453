//! One machine, and the storage that runs on it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidelog_config::{Settings, TopicSettings};
use tidelog_protocol::batch::{Batch, Producer};
use tidelog_protocol::{ErrorKind, Offset, Result};
use uuid::Uuid;

use crate::disk::sim::Sim;
use crate::folder::{Assignment, Replica, Storage};
use crate::log::{LogId, TransactionOutcome};
use crate::partition::{Appended, Role, Watermarks};

pub const ID: LogId = LogId { topic: Uuid::from_u128(7), partition: 0 };

type Jobs = Arc<Mutex<Vec<Box<dyn FnOnce() + Send>>>>;

pub struct Node {
    pub sim: Sim,
    pub storage: Storage,
    pub replica: Arc<Replica>,
    /// The work that the storage has handed to its sync threads.
    jobs: Jobs,
    journal_bytes: u64,
    topic: TopicSettings,
}

/// The value of a call that may have met a fault. No fault of the simulation is damage.
#[track_caller]
pub fn tolerate<T>(result: Result<T>) -> Option<T> {
    if let Err(error) = &result {
        assert!(![ErrorKind::Corrupt, ErrorKind::RecordsLost].contains(&error.kind()), "{error}");
    }
    result.ok()
}

impl Node {
    /// Starts the storage. A fault that is still to come may interrupt that, and it starts again.
    pub fn start(sim: Sim, journal_bytes: u64, topic: TopicSettings) -> Node {
        let mut settings = Settings::default();
        settings.data.dir = "/data".into();
        (settings.data.journal_bytes, settings.data.reserve) = (journal_bytes, 0);
        settings.memory.compaction = 4 << 10;
        loop {
            let jobs = Jobs::default();
            let queue = jobs.clone();
            match Storage::open(sim.env(), &settings, Box::new(move |job| queue.lock().push(job))) {
                Ok(storage) => {
                    let storage = storage.expect("the lock went with the last process");
                    let replica =
                        storage.open_replica(Role::Follower, ID, "the partition".to_owned(), topic);
                    if !sim.is_halted() {
                        return Node { sim, storage, replica, jobs, journal_bytes, topic };
                    }
                }
                Err(error) => assert!(!error.is_damage(), "{error}"),
            }
            sim.restart();
        }
    }

    /// Kills the process, lets `meanwhile` act on the machine, and starts again.
    pub fn restart(&mut self, meanwhile: impl FnOnce(&Sim)) {
        // The old process's destructors must not reach the disk, so it ends while that is halted.
        let placeholder = Node::start(Sim::new(0), 0, self.topic);
        let old = std::mem::replace(self, placeholder);
        let (sim, journal_bytes, topic) = (old.sim.clone(), old.journal_bytes, old.topic);
        sim.halt();
        drop(old);
        sim.restart();
        meanwhile(&sim);
        *self = Node::start(sim, journal_bytes, topic);
    }

    pub fn marks(&self) -> Watermarks {
        self.replica.watermarks()
    }

    pub fn role(&self) -> Role {
        self.replica.with_partition(|partition| partition.role())
    }

    /// How far the replica tells its leader that it has the log.
    pub fn end(&self) -> Offset {
        if self.topic.sync { self.marks().durable } else { self.marks().written }
    }

    pub fn assign(&self, epoch: u64, role: Role) -> Result<()> {
        self.storage.assign(&[Assignment { replica: &self.replica, epoch, role }])
    }

    /// Appends a producer's batch, whose transaction the coordinator has admitted.
    pub fn append(&self, mut batch: Batch) -> Result<Appended> {
        let Producer { id, epoch, .. } = batch.header.producer;
        self.replica.with_partition(|partition| {
            let request = crate::partition::TransactionRequest {
                coordinator_epoch: 1,
                leader_epoch: 1,
                producer_id: id,
                number: 1,
            };
            partition.admissions.admit(request, epoch)?;
            partition.append(&mut batch, self.storage.now(), usize::MAX)
        })
    }

    pub fn end_transaction(&self, outcome: TransactionOutcome) -> Result<()> {
        self.replica.with_partition(|it| it.write_marker(outcome, self.storage.now()))
    }

    /// Runs the syncs that have been requested.
    pub fn run_jobs(&self) {
        while let Some(job) = { self.jobs.lock().pop() } {
            job();
        }
    }

    /// Does what it takes for the next small append to go through the journal.
    pub fn prepare_journal(&self) {
        for _ in 0..2 {
            tolerate(self.storage.maintain());
            tolerate(self.storage.rotate_journal(Duration::from_secs(1)));
        }
    }
}

/// A job that never ran would keep the storage's files alive.
impl Drop for Node {
    fn drop(&mut self) {
        self.jobs.lock().clear();
    }
}
