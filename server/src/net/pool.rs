//! A fixed amount of memory, which connections [draw on](super::Account) in turn.
//!
//! | Rule | Why |
//! |---|---|
//! | Those who have never finished a request get only half, and come last | A flood of half requests leaves the rest alone |
//! | Those who have yet to log in get nothing | Anyone can connect |
//! | One connection at a time may overdraw | A request may be larger than the pool, and one that is tangled up with another must not wait for itself |
//! | While some wait, holders that are stuck are closed, the largest first | Nobody can keep memory by being slow |
//! | The smallest of them may keep a quarter | Those are clients with long polls open, and nobody in line needs their part |
//!
//! While nobody waits or overdraws, none of that matters. Grants then share the lock, and only count.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::RwLock;
use tidelog_config::units::format_duration;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::account::Books;
use tidelog_broker::meters::Meters;

pub struct Pool {
    /// The setting that sizes it.
    name: &'static str,
    total: u64,
    max_overdraft: u64,
    /// All that is granted, but for the overdraft.
    used: AtomicU64,
    state: RwLock<State>,
    /// Whether anyone waits.
    has_waiters: AtomicBool,
    became_tight: Notify,
    next_id: AtomicU64,
    pub(super) meters: Arc<Meters>,
}

#[derive(Default)]
struct State {
    /// Whose it is, and how large.
    overdraft: Option<(u64, u64)>,
    /// Those that have ever been granted anything.
    customers: Vec<Weak<Books>>,
    /// By [`Line`].
    lines: [VecDeque<Arc<Books>>; 4],
}

/// In the order in which they are served.
#[derive(Clone, Copy)]
enum Line {
    Known,
    KnownToOverdraw,
    Stranger,
    StrangerToOverdraw,
}

use Line::*;

impl State {
    fn overdrawer(&self) -> Option<u64> {
        self.overdraft.map(|(id, _)| id)
    }

    fn is_calm(&self) -> bool {
        self.overdraft.is_none() && self.lines.iter().all(VecDeque::is_empty)
    }

    fn enrol(&mut self, books: &Arc<Books>) {
        if !books.is_enrolled.swap(true, Relaxed) {
            if self.customers.len() == self.customers.capacity() {
                self.customers.retain(|it| it.strong_count() > 0);
                self.customers.reserve(self.customers.len());
            }
            self.customers.push(Arc::downgrade(books));
        }
    }

    fn holders(&self) -> impl Iterator<Item = Arc<Books>> {
        self.customers.iter().filter_map(Weak::upgrade).filter(|it| it.granted.load(SeqCst) > 0)
    }
}

impl Pool {
    pub fn new(
        name: &'static str,
        total: u64,
        max_overdraft: u64,
        meters: Arc<Meters>,
    ) -> Arc<Pool> {
        let (used, state, has_waiters, became_tight, next_id) = Default::default();
        Arc::new(Pool {
            name,
            total,
            max_overdraft,
            used,
            state,
            has_waiters,
            became_tight,
            next_id,
            meters,
        })
    }

    pub fn has_waiters(&self) -> bool {
        self.has_waiters.load(Relaxed)
    }

    pub(super) fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// What stuck holders may keep.
    fn spared(&self) -> u64 {
        self.total / 4
    }

    /// Whether `books` lack so much that they might wait for ever for the pool to have it.
    fn is_large(&self, books: &Books) -> bool {
        books.deficit()
            > self.total / 2 - if books.peer.is_established() { 0 } else { self.spared() }
    }

    /// Counts `bytes` as used, unless more than `limit` would be.
    fn take(&self, bytes: u64, limit: u64) -> bool {
        let add = |used| Some(used + bytes).filter(|used| *used <= limit);
        self.used.fetch_update(SeqCst, SeqCst, add).is_ok()
    }

    fn cover_calmly(&self, books: &Books) -> bool {
        let (state, _own) = (self.state.read(), books.granting.lock());
        let is_plain = books.is_enrolled.load(Relaxed) && books.peer.is_established();
        let deficit = books.deficit();
        let is_taken =
            is_plain && state.is_calm() && !self.is_large(books) && self.take(deficit, self.total);
        if is_taken {
            books.receive(deficit);
        }
        is_taken
    }

    fn give_back_calmly(&self, books: &Books) -> bool {
        let (state, _own) = (self.state.read(), books.granting.lock());
        if state.is_calm() {
            let bytes = books.surplus();
            books.granted.fetch_sub(bytes, SeqCst);
            self.used.fetch_sub(bytes, SeqCst);
        }
        state.is_calm()
    }

    /// Grants what `books` lack, unless that would be out of turn. With `wait`, it is then put in line.
    pub(super) fn cover(&self, books: &Arc<Books>, is_tangled: bool, wait: bool) -> bool {
        if books.peer.needs_login() {
            return books.deficit() == 0;
        }
        if self.cover_calmly(books) {
            return true;
        }
        let state = &mut *self.state.write();
        let is_large = self.is_large(books);
        let [plain, overdrawing] = match books.peer.is_established() {
            true => [Known, KnownToOverdraw],
            false => [Stranger, StrangerToOverdraw],
        };
        let lines = [(!is_large).then_some(plain), (is_large || is_tangled).then_some(overdrawing)];
        for line in lines.into_iter().flatten() {
            // Those in line for the overdraft wait for its owner, who must not wait for them.
            let owns = matches!(line, KnownToOverdraw | StrangerToOverdraw)
                && is_tangled
                && state.overdrawer() == Some(books.id);
            if (owns || state.lines[line as usize].is_empty()) && self.grant(state, books, line) {
                return true;
            }
        }
        for line in lines.into_iter().flatten().filter(|_| wait) {
            if !books.in_line[line as usize].swap(true, Relaxed) {
                state.lines[line as usize].push_back(books.clone());
            }
            if !self.has_waiters.swap(true, Relaxed) {
                self.became_tight.notify_one();
            }
        }
        // What it freed just before it got in line has gone towards its wish. It would otherwise keep that
        // part of the overdraft, behind those who wait for it.
        if wait && is_large && state.overdrawer() == Some(books.id) {
            self.reclaim(state, books, books.unused());
        }
        books.deficit() == 0
    }

    fn grant(&self, state: &mut State, books: &Arc<Books>, line: Line) -> bool {
        let deficit = books.deficit();
        let overdrawn =
            state.overdraft.map_or(Some(0), |(id, bytes)| (id == books.id).then_some(bytes));
        match (line, overdrawn) {
            _ if deficit == 0 => return true,
            (Known, _) if self.take(deficit, self.total) => {}
            (Stranger, _) if self.take(deficit, self.total / 2) => {}
            (KnownToOverdraw | StrangerToOverdraw, Some(bytes))
                if bytes == 0 || bytes + deficit <= self.max_overdraft =>
            {
                state.overdraft = Some((books.id, bytes + deficit));
            }
            _ => return false,
        }
        state.enrol(books);
        books.receive(deficit);
        true
    }

    /// Takes back what `books` no longer need, and passes it on. One who waits for more does not get
    /// to keep the `freed` bytes, or it could go on for ever ahead of the line.
    pub(super) fn give_back(&self, books: &Books, freed: u64) {
        if self.give_back_calmly(books) {
            return;
        }
        let state = &mut *self.state.write();
        let is_in_line = books.in_line.iter().any(|it| it.load(Relaxed));
        let forfeited = if is_in_line { freed.min(books.granted.load(SeqCst)) } else { 0 };
        self.reclaim(state, books, books.surplus().max(forfeited));
    }

    fn reclaim(&self, state: &mut State, books: &Books, mut bytes: u64) {
        books.granted.fetch_sub(bytes, SeqCst);
        if let Some((id, overdrawn)) = state.overdraft.filter(|(id, _)| *id == books.id) {
            state.overdraft = (overdrawn > bytes).then(|| (id, overdrawn - bytes));
            bytes = bytes.saturating_sub(overdrawn);
        }
        self.used.fetch_sub(bytes, SeqCst);
        self.serve(state);
    }

    fn serve(&self, state: &mut State) {
        // A small debt that lasts, such as a long poll's, must not keep the overdraft from others.
        state.overdraft.take_if(|(_, bytes)| self.take(*bytes, self.total / 2));
        for line in [Known, KnownToOverdraw, Stranger, StrangerToOverdraw] {
            while let Some(first) = state.lines[line as usize].front().cloned() {
                // One who has come to need more than its line can give joins another.
                let has_outgrown = matches!(line, Known | Stranger) && self.is_large(&first);
                if !has_outgrown && !self.grant(state, &first, line) {
                    break;
                }
                state.lines[line as usize].pop_front();
                first.in_line[line as usize].store(false, Relaxed);
                first.wake();
            }
        }
        self.has_waiters.store(state.lines.iter().any(|line| !line.is_empty()), Relaxed);
    }

    /// Closes stuck holders whenever others have to wait. It never ends.
    pub async fn enforce_limits(&self, patience: Duration) {
        let mut warned: Option<Instant> = None;
        loop {
            while self.has_waiters() {
                // The first look only starts each holder's clock.
                let closed = self.close_stuck(patience, Instant::now());
                if let Some(first) = closed.first()
                    && warned.is_none_or(|last| last.elapsed() >= super::WARNING_INTERVAL)
                {
                    warned = Some(Instant::now());
                    tracing::warn!(
                        peer = %first.peer.address,
                        connections = closed.len(),
                        "closed connections that were stuck for {} while others waited for {}",
                        format_duration(patience),
                        self.name
                    );
                }
                sleep(patience / 4).await;
            }
            self.became_tight.notified().await;
        }
    }

    fn close_stuck(&self, patience: Duration, now: Instant) -> Vec<Arc<Books>> {
        let state = &mut *self.state.write();
        self.serve(state);
        let mut wanted: u64 = state.lines.iter().flatten().map(|books| books.deficit()).sum();
        let lines = [KnownToOverdraw as usize, StrangerToOverdraw as usize];
        let is_overdraft_wanted = lines.iter().any(|line| !state.lines[*line].is_empty());
        let mut stuck: Vec<_> =
            state.holders().filter(|books| now - books.last_moved(now) >= patience).collect();
        let overdrawer = state.overdrawer();
        if overdrawer.is_some_and(|id| stuck.iter().all(|books| books.id != id)) {
            // The overdraft's owner gets on, so those who need it next have only to wait.
            stuck.retain(|books| !lines.iter().any(|line| books.in_line[*line].load(Relaxed)));
        }
        stuck.sort_by_key(|books| Reverse(books.granted.load(SeqCst)));
        let mut kept: u64 = stuck.iter().map(|books| books.granted.load(SeqCst)).sum();
        stuck.retain(|books| {
            let is_in_the_way = (wanted > 0 && kept > self.spared())
                || (overdrawer == Some(books.id) && is_overdraft_wanted);
            let granted = books.granted.load(SeqCst);
            (wanted, kept) = (wanted.saturating_sub(granted), kept - granted);
            is_in_the_way
        });
        stuck.iter().for_each(|books| books.peer.closed.cancel());
        stuck
    }
}
