//! Runs the tasks of every process on one thread, in an order that the seed decides.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Wake, Waker};

use fastrand::Rng;
use futures_util::future::{BoxFuture, LocalBoxFuture};
use parking_lot::Mutex;

use super::time::Time;

/// More polls than this at one instant mean that some task spins.
const MAX_POLLS_AT_ONCE: u32 = 100_000;

/// One run of one node. Its tasks are paused and killed together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessId(pub u32);

/// The owner of the tasks that stand for clients, the network and the faults.
pub const OUTSIDE: ProcessId = ProcessId(0);

type TaskId = u64;

/// The tasks that brokers have started, and that the executor has yet to take over.
pub type Spawned = Arc<Mutex<Vec<(ProcessId, BoxFuture<'static, ()>)>>>;

#[derive(Default)]
pub struct Executor {
    pub time: Time,
    pub spawned: Spawned,
    tasks: RefCell<BTreeMap<TaskId, Task>>,
    last_task: Cell<TaskId>,
    ready: Arc<Mutex<Vec<TaskId>>>,
    /// The paused processes, each with its tasks that have been woken meanwhile.
    paused: RefCell<BTreeMap<ProcessId, Vec<TaskId>>>,
    polls_at_once: Cell<u32>,
}

struct Task {
    owner: ProcessId,
    future: LocalBoxFuture<'static, ()>,
    wakeup: Arc<Wakeup>,
}

struct Wakeup {
    task: TaskId,
    is_ready: AtomicBool,
    ready: Arc<Mutex<Vec<TaskId>>>,
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        if !self.is_ready.swap(true, Relaxed) {
            self.ready.lock().push(self.task);
        }
    }
}

impl Executor {
    pub fn spawn(&self, owner: ProcessId, future: LocalBoxFuture<'static, ()>) {
        let task = self.last_task.replace(self.last_task.get() + 1);
        let wakeup = Arc::new(Wakeup { task, is_ready: false.into(), ready: self.ready.clone() });
        wakeup.clone().wake();
        self.tasks.borrow_mut().insert(task, Task { owner, future, wakeup });
    }

    fn adopt_spawned(&self) {
        let spawned = std::mem::take(&mut *self.spawned.lock());
        spawned.into_iter().for_each(|(owner, future)| self.spawn(owner, future));
    }

    /// Polls one of the tasks that are ready, or else moves the time on.
    pub fn step(&self, rng: &mut Rng) {
        self.adopt_spawned();
        let mut ready = self.ready.lock();
        if ready.is_empty() {
            drop(ready);
            self.polls_at_once.set(0);
            return self.time.advance();
        }
        let index = rng.usize(..ready.len());
        let id = ready.swap_remove(index);
        drop(ready);
        let polls = self.polls_at_once.replace(self.polls_at_once.get() + 1);
        assert!(polls < MAX_POLLS_AT_ONCE, "11: a task spins without waiting");

        let Some(mut task) = self.tasks.borrow_mut().remove(&id) else { return };
        let is_paused =
            self.paused.borrow_mut().get_mut(&task.owner).map(|it| it.push(id)).is_some();
        if !is_paused {
            task.wakeup.is_ready.store(false, Relaxed);
            let waker = Waker::from(task.wakeup.clone());
            if task.future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
                return;
            }
        }
        self.tasks.borrow_mut().insert(id, task);
    }

    pub fn pause(&self, process: ProcessId) {
        self.paused.borrow_mut().entry(process).or_default();
    }

    pub fn is_paused(&self, process: ProcessId) -> bool {
        self.paused.borrow().contains_key(&process)
    }

    pub fn resume(&self, process: ProcessId) {
        self.ready.lock().extend(self.paused.borrow_mut().remove(&process).unwrap_or_default());
    }

    /// Drops the tasks of the `chosen` processes, including any that their destructors start.
    pub fn kill(&self, chosen: impl Fn(ProcessId) -> bool) {
        loop {
            self.adopt_spawned();
            let killed =
                Vec::from_iter(self.tasks.borrow_mut().extract_if(.., |_, it| chosen(it.owner)));
            if killed.is_empty() {
                return;
            }
        }
    }
}
