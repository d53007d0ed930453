//! All the state of one seed: the machines, what lies between them, and the model.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use tidelog_replication::PartitionState;

use tidelog_storage::disk::sim::Sim;
use tidelog_storage::log::LogId;
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::executor::{Executor, OUTSIDE, ProcessId};
use super::history::History;
use super::model::Model;
use super::plan::{Plan, pick};
use super::port::{Port, Request};
use super::time::{Sleep, millis};
use crate::Broker;
use crate::access::Access;
use crate::cluster::{Metadata, NodeId, Watch};

/// How long anything may take once nothing is in its way. It allows for the timeout of a call between nodes.
pub const PATIENCE: Duration = Duration::from_secs(45);

/// Adds a line to the history, if one is kept.
macro_rules! note {
    ($world:expr, $($text:tt)*) => {
        if let Some(history) = &$world.history {
            history.add(format_args!($($text)*));
        }
    };
}
pub(super) use note;

pub struct World {
    pub plan: Plan,
    pub rng: RefCell<Rng>,
    pub executor: Executor,
    pub history: Option<History>,
    pub model: RefCell<Model>,
    /// A machine's number is its place here, and also its address.
    pub machines: RefCell<Vec<Machine>>,
    pub last_process: Cell<u32>,
    pub requests: mpsc::UnboundedSender<Request>,
    /// The links that carry nothing from one machine to another, and since when.
    pub cuts: RefCell<BTreeMap<(usize, usize), Duration>>,
    /// The machines whose entries do not reach their followers.
    pub held_pushes: RefCell<BTreeSet<usize>>,
    /// The machines that learn no metadata, unless they are the controller.
    pub held_metadata: RefCell<BTreeSet<usize>>,
    /// The machine that is asked late for its part of a backup.
    pub slow_images: Cell<Option<usize>>,
    /// Every version of the metadata that has been agreed, by its number.
    pub versions: RefCell<Vec<Arc<Metadata>>>,
    pub agreed: Watch<Arc<Metadata>>,
    pub controller: Cell<Option<usize>>,
    /// The machine that has had a file damaged. There is only one, so every log has a sound copy.
    pub damaged: Cell<Option<usize>>,
    pub asked_to_leave: RefCell<BTreeSet<NodeId>>,
    /// Whether the faults are over, and the clients are finishing their work.
    pub is_healed: Cell<bool>,
}

pub struct Machine {
    pub disk: Sim,
    pub node: NodeId,
    pub starts: u64,
    pub has_power: bool,
    /// Whether the syncs that the broker asks for have to wait.
    pub is_stalled: Arc<Watch<bool>>,
    pub next_sync_delay: Arc<parking_lot::Mutex<Duration>>,
    pub process: Option<Process>,
}

/// Only the process's own tasks may keep its broker while they wait, so that a kill drops all of it.
pub struct Process {
    pub port: Arc<Port>,
    /// It has one once it has joined, and then answers its peers.
    pub broker: Option<Arc<Broker>>,
    /// It has one once the controller has let it serve clients.
    pub access: Option<Access>,
}

impl World {
    pub fn new(
        plan: Plan,
        rng: Rng,
        history: Option<History>,
        requests: mpsc::UnboundedSender<Request>,
    ) -> World {
        let mut executor = Executor::default();
        history.iter().for_each(|history| executor.time = history.time.clone());
        World {
            plan,
            rng: RefCell::new(rng),
            executor,
            history,
            model: RefCell::default(),
            machines: RefCell::default(),
            last_process: Cell::new(OUTSIDE.0),
            requests,
            cuts: RefCell::default(),
            held_pushes: RefCell::default(),
            held_metadata: RefCell::default(),
            slow_images: Cell::new(None),
            versions: RefCell::new(vec![Arc::default()]),
            agreed: Watch::default(),
            controller: Cell::new(None),
            damaged: Cell::new(None),
            asked_to_leave: RefCell::default(),
            is_healed: Cell::new(false),
        }
    }

    pub fn chance(&self, chance: f64) -> bool {
        self.rng.borrow_mut().f64() < chance
    }

    pub fn between(&self, range: Range<u64>) -> u64 {
        self.rng.borrow_mut().u64(range)
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        pick(&mut self.rng.borrow_mut(), choices)
    }

    pub fn new_uuid(&self) -> Uuid {
        Uuid::from_u128(self.rng.borrow_mut().u128(1..))
    }

    /// Whether the network does this message some harm.
    pub fn has_mishap(&self) -> bool {
        !self.is_healed.get() && self.chance(self.plan.mishaps)
    }

    pub fn now(&self) -> Duration {
        self.executor.time.elapsed()
    }

    /// Waits for some number of milliseconds in `range`.
    pub fn sleep(&self, range: Range<u64>) -> Sleep {
        self.executor.time.sleep(millis(self.between(range)))
    }

    /// Starts a task of `process`. The result is `None` if that is killed first. Dropping the result
    /// leaves the task running.
    pub fn spawn_in<T: 'static, F: Future<Output = T> + 'static>(
        &self,
        process: ProcessId,
        task: F,
    ) -> impl Future<Output = Option<T>> + use<T, F> {
        let (sender, outcome) = oneshot::channel();
        self.executor.spawn(process, task.map(|value| drop(sender.send(value))).boxed_local());
        outcome.map(Result::ok)
    }

    /// Starts a task that belongs to no node.
    pub fn spawn<F: Future + 'static>(self: &Rc<Self>, task: impl FnOnce(Rc<World>) -> F) {
        self.executor.spawn(OUTSIDE, task(self.clone()).map(drop).boxed_local());
    }

    /// Waits until `obstacle` finds none, and fails with the last one if that takes too long.
    pub async fn until_clear(&self, patience: Duration, obstacle: impl Fn() -> Option<String>) {
        let deadline = self.now() + patience;
        while let Some(obstacle) = obstacle() {
            assert!(self.now() < deadline, "11: no progress: {obstacle}");
            self.sleep(40..60).await;
        }
    }

    pub async fn until(&self, what: &str, is_so: impl Fn() -> bool) {
        self.until_clear(PATIENCE, || (!is_so()).then(|| format!("waiting until {what}"))).await;
    }

    pub fn all_machines(&self) -> Range<usize> {
        0..self.machines.borrow().len()
    }

    pub fn any_machine(&self) -> usize {
        self.rng.borrow_mut().usize(self.all_machines())
    }

    pub fn node(&self, machine: usize) -> NodeId {
        self.machines.borrow()[machine].node
    }

    pub fn is_removed(&self, machine: usize) -> bool {
        !self.agreed.get().nodes.contains_key(&self.node(machine))
    }

    pub fn machine_of(&self, node: NodeId) -> Option<usize> {
        self.machines.borrow().iter().position(|it| it.node == node)
    }

    pub fn disk(&self, machine: usize) -> Sim {
        self.machines.borrow()[machine].disk.clone()
    }

    pub fn port(&self, machine: usize) -> Option<Arc<Port>> {
        Some(self.machines.borrow()[machine].process.as_ref()?.port.clone())
    }

    pub fn broker(&self, machine: usize) -> Option<Arc<Broker>> {
        self.machines.borrow()[machine].process.as_ref()?.broker.clone()
    }

    pub fn access(&self, machine: usize) -> Option<Access> {
        self.machines.borrow()[machine].process.as_ref()?.access.clone()
    }

    /// A partition as the cluster has last agreed on it, which no node may know yet.
    pub fn partition(&self, log: LogId) -> Option<PartitionState> {
        self.agreed.get().partition(log).cloned()
    }

    pub fn leader(&self, log: LogId) -> Option<usize> {
        self.machine_of(self.partition(log)?.leader?)
    }
}
