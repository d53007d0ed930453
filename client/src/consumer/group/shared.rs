//! What a consumer shares with its group's background task.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::state::MemberState;
use crate::Client;
use crate::consumer::options::GroupOptions;
use crate::consumer::owned_partition::Owner;

#[derive(Debug)]
pub(super) struct Shared {
    pub client: Client,
    pub name: String,
    pub options: GroupOptions,
    pub state: Mutex<MemberState>,
    /// Set when the state has changed, so that the consumer must check it.
    pub has_changed: AtomicBool,
    pub consumer: AtomicWaker,
    /// Rises whenever the consumer is polled.
    pub polls: AtomicU64,
    /// Notified when the consumer has checked the state.
    pub checked: Notify,
    /// Notified when a revoked partition may have finished.
    pub finished: Arc<Notify>,
    /// Notified when a revoked partition has been committed, and can be given up.
    pub released: Notify,
    /// Held until a commit or a join is answered. The broker may handle calls in any order, so a
    /// call that was abandoned halfway could otherwise undo a later commit or a leave.
    pub commit_lock: Arc<tokio::sync::Mutex<()>>,
}

impl Shared {
    pub fn new(client: &Client, name: String, options: GroupOptions) -> Shared {
        Shared {
            client: client.on_own_connection(),
            name,
            options,
            state: Mutex::default(),
            has_changed: AtomicBool::new(true),
            consumer: AtomicWaker::new(),
            polls: AtomicU64::new(0),
            checked: Notify::new(),
            finished: Arc::default(),
            released: Notify::new(),
            commit_lock: Arc::default(),
        }
    }

    pub fn owner(&self, member_id: &str) -> Owner {
        Owner {
            member_id: member_id.into(),
            commits: self.options.commits,
            finished: Arc::clone(&self.finished),
        }
    }

    /// Changes the state, and wakes the consumer to check it.
    pub fn update<T>(&self, change: impl FnOnce(&mut MemberState) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.has_changed.store(true, Ordering::Release);
        drop(state);
        self.consumer.wake();
        result
    }
}
