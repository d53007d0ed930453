//! A consumer's link to its group. Heartbeats and commits run in a background task, on a connection
//! of their own, so a slow application stays in the group and its bookmarks keep moving.
//!
//! The task keeps the member's partitions in a [`MemberState`](state::MemberState), and queues
//! [`GroupEvent`]s there for the consumer.

mod commit;
mod inputs;
mod member;
mod shared;
mod state;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::Context;
use std::time::{Duration, Instant};

use tidelog_proto::v1;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

pub(super) use commit::is_reported_elsewhere;
pub(crate) use inputs::{CommittingOffsets, ConsumedOffsets};
pub(super) use state::GroupEvent;

use super::options::GroupOptions;
use super::owned_partition::OwnedPartition;
use super::position::TopicRef;
use crate::transport::Effect;
use crate::{Bookmark, Client, Commits, Error, ErrorKind, Result, Retry};
use shared::Shared;

/// How long the last commit and the request to leave wait for an unreachable broker.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// The consumer's handle on the task. Dropping it makes the task commit and leave.
#[derive(Debug)]
pub(super) struct Group {
    shared: Arc<Shared>,
    close: oneshot::Sender<()>,
    task: JoinHandle<Result<()>>,
}

/// What the consumer finds when it checks the member's state.
pub(super) struct GroupStatus {
    pub event: Option<GroupEvent>,
    /// When the session expires, unless another heartbeat is answered first.
    pub valid_until: Option<Instant>,
    pub expects_more: bool,
    /// Whether a transaction is being committed, so that no record may be yielded.
    pub is_committing: bool,
    /// Whether a transaction's outcome is unknown, so that no record may ever be yielded again.
    pub is_outcome_unknown: bool,
}

impl Group {
    /// Starts the task. With a subscription, it first joins the group.
    pub async fn start(
        client: &Client,
        name: String,
        options: GroupOptions,
        subscription: Option<v1::JoinRequest>,
    ) -> Result<Group> {
        let shared = Arc::new(Shared::new(client, name, options));
        let (close, closing) = oneshot::channel();
        let (joined, has_joined) = oneshot::channel();
        let task = tokio::spawn(Arc::clone(&shared).run(subscription, joined, closing));
        // If this future is dropped while it waits, so is `group`, and the task leaves.
        let group = Group { shared, close, task };
        has_joined.await.unwrap_or(Ok(())).map(|()| group)
    }

    pub fn commits(&self) -> Commits {
        self.shared.options.commits
    }

    pub fn inputs(&self) -> ConsumedOffsets {
        ConsumedOffsets(Arc::clone(&self.shared))
    }

    pub fn fatal_error(&self) -> Option<Error> {
        self.shared.state.lock().fatal_error.clone()
    }

    /// Counts a poll. Returns true if the consumer must [check](Group::check) the state.
    #[inline]
    pub fn polled(&self) -> bool {
        let Shared { polls, has_changed, .. } = &*self.shared;
        polls.store(polls.load(Relaxed) + 1, Relaxed);
        has_changed.load(Acquire)
    }

    /// Registers the consumer to be woken when the state changes. Returns true if it already has
    /// changed.
    pub fn wake_on_change(&self, cx: &Context<'_>) -> bool {
        self.shared.consumer.register(cx.waker());
        self.shared.has_changed.load(Acquire)
    }

    pub fn check(&self) -> GroupStatus {
        let mut state = self.shared.state.lock();
        let event = state.events.pop_front();
        if self.shared.has_changed.swap(event.is_some(), Release) {
            self.shared.checked.notify_waiters();
        }
        GroupStatus {
            event,
            valid_until: state.valid_until,
            expects_more: state.expects_more,
            is_committing: state.is_committing,
            is_outcome_unknown: state.unknown_outcome.is_some(),
        }
    }

    /// Adds a partition for a standalone consumer, which has no assignment.
    pub fn add_standalone(
        &self,
        topic: &Arc<TopicRef>,
        partition: u32,
        bookmark: Option<Bookmark>,
    ) -> Arc<OwnedPartition> {
        let owner = self.shared.owner("");
        let owned = OwnedPartition::new(Arc::clone(topic), partition, 0, owner, bookmark);
        self.shared.state.lock().add(Arc::clone(&owned));
        owned
    }

    /// Commits the floors of these partitions, all or none.
    pub async fn commit_floors(&self, partitions: Vec<Arc<OwnedPartition>>) -> Result<()> {
        self.with_commit_lock(async |it| it.store(&it.client, &commit::floors(partitions)).await)
            .await
    }

    /// Commits the floor of every partition for which the broker accepts it.
    pub async fn commit_progress(&self) -> Result<()> {
        self.with_commit_lock(async |it| it.store_each(&it.client, &it.progress()).await).await
    }

    /// Commits these bookmarks, all or none.
    pub fn commit_bookmarks(
        &self,
        bookmarks: Vec<(Arc<OwnedPartition>, Bookmark)>,
    ) -> impl Future<Output = Result<()>> + use<> {
        self.with_commit_lock(move |it| async move { it.store(&it.client, &bookmarks).await })
    }

    /// Takes the commit lock, and then runs `commit` on a task, so that cancelling cannot interrupt
    /// it.
    fn with_commit_lock<C, F>(&self, commit: C) -> impl Future<Output = Result<()>> + use<C, F>
    where
        C: FnOnce(Arc<Shared>) -> F,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let shared = Arc::clone(&self.shared);
        async move {
            let commit_lock = Arc::clone(&shared.commit_lock).lock_owned().await;
            let commit = commit(shared);
            outcome_of(tokio::spawn(async move { (commit.await, commit_lock).0 })).await
        }
    }

    pub async fn close(self) -> Result<()> {
        drop(self.close);
        outcome_of(self.task).await
    }
}

pub(super) async fn outcome_of(task: JoinHandle<Result<()>>) -> Result<()> {
    task.await.unwrap_or_else(|_| {
        Err(ErrorKind::OutcomeUnknown.because("the consumer's runtime has shut down"))
    })
}

impl Shared {
    async fn run(
        self: Arc<Self>,
        subscription: Option<v1::JoinRequest>,
        joined: oneshot::Sender<Result<()>>,
        closing: oneshot::Receiver<()>,
    ) -> Result<()> {
        let membership = async {
            match subscription {
                Some(subscription) => self.stay_in_group(subscription, joined).await,
                None => drop(joined),
            }
        };
        let max_wait = self.client.timeout().min(CLOSE_TIMEOUT);
        let commit_lock = {
            let work = async { tokio::join!(membership, self.keep_committing()) };
            let closed = async {
                let _ = closing.await;
                timeout(max_wait, self.commit_lock.lock()).await
            };
            tokio::select! {
                biased;
                commit_lock = closed => commit_lock,
                _ = work => unreachable!("committing never ends"),
            }
        };
        let client = self.client.with_timeout(max_wait);
        let entries =
            if self.options.commits.are_explicit() { Vec::new() } else { self.progress() };
        let committed = match commit_lock {
            Ok(_) => self.store_each(&client, &entries).await,
            Err(_) if entries.is_empty() => return Ok(()),
            Err(_) => Err(client.transport().timed_out(Effect::Overwrites, max_wait)),
        };
        // If leaving fails, the session timeout removes the member a little later.
        let is_away = committed.as_ref().is_err_and(|it| it.retry() != Retry::Never);
        if !is_away {
            let _ = self.leave(&client, true).await;
        }
        committed
    }
}
