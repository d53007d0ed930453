//! A consumer's dealings with its group. They go on in a task and on a connection of their own, so
//! a slow application keeps its place, and its bookmarks keep moving.
//!
//! The task keeps a [`Roster`] of claims, and leaves [`News`] there for the consumer.

mod commit;
mod inputs;
mod member;
mod roster;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Context;
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tidelog_proto::v1;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

pub(super) use commit::is_told_otherwise;
pub(crate) use inputs::{HeldInputs, Inputs};
pub(super) use roster::News;

use super::claim::{Claim, Holder};
use super::cursor::{Place, TopicRef};
use super::options::GroupOptions;
use crate::transport::Effect;
use crate::{Bookmark, Client, Commits, Error, ErrorKind, Result, Retry};
use roster::Roster;

/// How long the last commit and the leaving wait for a broker that is away.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// The consumer's end. Dropping it makes the task commit and leave.
#[derive(Debug)]
pub(super) struct Group {
    shared: Arc<Shared>,
    close: oneshot::Sender<()>,
    task: JoinHandle<Result<()>>,
}

#[derive(Debug)]
struct Shared {
    client: Client,
    name: String,
    options: GroupOptions,
    roster: Mutex<Roster>,
    /// Set when the consumer should look at the roster.
    attention: AtomicBool,
    consumer: AtomicWaker,
    /// Rises whenever the consumer is polled.
    polls: AtomicU64,
    /// Told when the consumer has looked at the roster.
    looked: Notify,
    /// Told when a revoked claim may have finished.
    finished: Arc<Notify>,
    /// Told when one has been committed, and can be given up.
    released: Notify,
    /// Held until a commit or a join is answered. The broker may take up calls in any order, so
    /// one that was given up halfway could otherwise undo a later commit, or a leaving.
    turn: Arc<tokio::sync::Mutex<()>>,
}

/// What the consumer finds when it looks at the roster.
pub(super) struct Look {
    pub news: Option<News>,
    /// When the broker may give the partitions to others, unless it is heard from again.
    pub valid_until: Option<Instant>,
    pub expects_more: bool,
    /// Whether a transaction is being committed, so that no record may be yielded.
    pub is_held: bool,
    /// Whether one may or may not have been, so that no record may ever be.
    pub is_lost: bool,
}

impl Group {
    /// Starts the task. With a subscription, it first joins the group.
    pub async fn start(
        client: &Client,
        name: String,
        options: GroupOptions,
        subscription: Option<v1::JoinRequest>,
    ) -> Result<Group> {
        let shared = Arc::new(Shared {
            client: client.on_own_connection(),
            name,
            options,
            roster: Mutex::default(),
            attention: AtomicBool::new(true),
            consumer: AtomicWaker::new(),
            polls: AtomicU64::new(0),
            looked: Notify::new(),
            finished: Arc::default(),
            released: Notify::new(),
            turn: Arc::default(),
        });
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

    pub fn fate(&self) -> Option<Error> {
        self.shared.roster.lock().fate.clone()
    }

    /// Counts a poll, and tells whether the consumer should [look](Group::look).
    #[inline]
    pub fn polled(&self) -> bool {
        let Shared { polls, attention, .. } = &*self.shared;
        polls.store(polls.load(Relaxed) + 1, Relaxed);
        attention.load(Acquire)
    }

    /// Has the consumer woken when it should look, and tells whether that is now.
    pub fn watch(&self, cx: &Context<'_>) -> bool {
        self.shared.consumer.register(cx.waker());
        self.shared.attention.load(Acquire)
    }

    pub fn look(&self) -> Look {
        let mut roster = self.shared.roster.lock();
        let news = roster.news.pop_front();
        if self.shared.attention.swap(news.is_some(), Release) {
            self.shared.looked.notify_waiters();
        }
        Look {
            news,
            valid_until: roster.valid_until,
            expects_more: roster.expects_more,
            is_held: roster.is_held,
            is_lost: roster.doubt.is_some(),
        }
    }

    /// A claim for a consumer that has not joined.
    pub fn claim(
        &self,
        topic: &Arc<TopicRef>,
        partition: u32,
        committed: Option<Place>,
    ) -> Arc<Claim> {
        let claim = Claim::new(Arc::clone(topic), partition, 0, self.shared.holder(""), committed);
        self.shared.roster.lock().add(Arc::clone(&claim));
        claim
    }

    /// Commits the floors of these claims, all or none.
    pub async fn commit_floors(&self, claims: Vec<Arc<Claim>>) -> Result<()> {
        self.in_turn(async |it| it.store(&it.client, &commit::floors(claims)).await).await
    }

    /// Commits the floor of every claim that the broker will take.
    pub async fn commit_progress(&self) -> Result<()> {
        self.in_turn(async |it| it.store_each(&it.client, &it.progress()).await).await
    }

    /// Commits bookmarks, all or none, each under its claim.
    pub fn commit_bookmarks(
        &self,
        bookmarks: Vec<(Arc<Claim>, Bookmark)>,
    ) -> impl Future<Output = Result<()>> + use<> {
        self.in_turn(move |it| async move { it.store(&it.client, &bookmarks).await })
    }

    /// Waits for the turn, and then makes `commit` on a task, so that cancelling cannot cut it short.
    fn in_turn<C, F>(&self, commit: C) -> impl Future<Output = Result<()>> + use<C, F>
    where
        C: FnOnce(Arc<Shared>) -> F,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let shared = Arc::clone(&self.shared);
        async move {
            let turn = Arc::clone(&shared.turn).lock_owned().await;
            let commit = commit(shared);
            outcome_of(tokio::spawn(async move { (commit.await, turn).0 })).await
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
        let patience = self.client.timeout().min(CLOSE_TIMEOUT);
        let turn = {
            let work = async { tokio::join!(membership, self.keep_committing()) };
            let closed = async {
                let _ = closing.await;
                timeout(patience, self.turn.lock()).await
            };
            tokio::select! {
                biased;
                turn = closed => turn,
                _ = work => unreachable!("committing never ends"),
            }
        };
        let client = self.client.with_timeout(patience);
        let entries =
            if self.options.commits.are_explicit() { Vec::new() } else { self.progress() };
        let committed = match turn {
            Ok(_) => self.store_each(&client, &entries).await,
            Err(_) if entries.is_empty() => return Ok(()),
            Err(_) => Err(client.transport().timed_out(Effect::Overwrites, patience)),
        };
        // If this fails, the session's timeout does the same a little later.
        let is_away = committed.as_ref().is_err_and(|it| it.retry() != Retry::Never);
        if !is_away {
            let _ = self.leave(&client, true).await;
        }
        committed
    }

    fn holder(&self, member_id: &str) -> Holder {
        Holder {
            member_id: member_id.into(),
            commits: self.options.commits,
            finished: Arc::clone(&self.finished),
        }
    }

    /// Changes the roster, and has the consumer look at it.
    fn tell<T>(&self, change: impl FnOnce(&mut Roster) -> T) -> T {
        let mut roster = self.roster.lock();
        let result = change(&mut roster);
        self.attention.store(true, Release);
        drop(roster);
        self.consumer.wake();
        result
    }
}
