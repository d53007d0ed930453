//! A working copy of a classic group, which takes it from phase to phase and becomes records.

use std::time::Duration;

use super::{Classic, Peer, Phase};
use crate::group::{Groups, Key, Turn, emptied};

/// How long a group is remembered once it has neither members nor bookmarks.
const EMPTY_GROUP_TTL: Duration = Duration::from_secs(600);

pub(in crate::group) struct Round<'a, 't> {
    groups: &'a Groups,
    name: &'a str,
    stored: &'a Classic,
    pub group: Classic,
    turn: &'a mut Turn<'t>,
}

impl<'a, 't> Round<'a, 't> {
    pub fn of(groups: &'a Groups, name: &'a str, turn: &'a mut Turn<'t>) -> Round<'a, 't> {
        let stored = groups.classic(name);
        Round { groups, name, stored, group: stored.clone(), turn }
    }

    /// Asks every member to join again, and begins the next generation if all have, unless the
    /// group is still waiting for newcomers.
    pub fn rebalance(&mut self) {
        self.group.charter.set_phase(Phase::Joining);
        let (members, now) = (&self.group.members, self.turn.now);
        let until = self.turn.sessions.of(self.name).gathering_until;
        let is_gathering = !members.is_empty() && until.is_some_and(|until| now < until);
        if !is_gathering && members.values().all(|peer| peer.is_waiting) {
            self.begin_generation();
        }
    }

    fn begin_generation(&mut self) {
        self.turn.sessions.of(self.name).gathering_until = None;
        let Classic { charter, members } = &mut self.group;
        charter.generation = charter.generation.checked_add(1).unwrap_or(1);
        charter.protocol = elect_protocol(members.values()).unwrap_or_default();
        if !members.get(&charter.leader).is_some_and(|leader| leader.is_waiting) {
            let first = members.iter().find(|(_, peer)| peer.is_waiting);
            charter.leader = first.map(|(id, _)| id.clone()).unwrap_or_default();
        }
        charter.set_phase(if members.is_empty() { Phase::Empty } else { Phase::Syncing });
        for peer in members.values_mut() {
            (peer.generation, peer.is_waiting) = (charter.generation, false);
        }
        let (generation, members) = (charter.generation, members.len());
        tracing::debug!(group = self.name, generation, members, "began a generation");
    }

    /// Adds the differences to the turn's changes, and wakes the members whom they concern.
    pub fn record(self) {
        let Round { groups, name, stored, group: Classic { charter, members }, turn } = self;
        if members.is_empty() && !stored.members.is_empty() {
            emptied::record(name, groups.get(name), turn);
        }
        let has_moved_on = charter != stored.charter;
        if has_moved_on {
            turn.changes.put(&Key::Charter.encode(name), &charter);
        }
        for (id, old) in &stored.members {
            if !members.contains_key(id) {
                turn.changes.delete(&Key::Peer(id).encode(name));
            }
            // One who was waiting for an answer could send no heartbeats meanwhile.
            if has_moved_on && (old.is_waiting || stored.charter.phase() == Phase::Syncing) {
                turn.sessions.of(name).member(id, turn.now).heard = turn.now;
            }
            if has_moved_on || !members.contains_key(id) {
                turn.woken.push((name.to_owned(), id.clone()));
            }
        }
        for (id, peer) in members.iter().filter(|(id, peer)| stored.members.get(*id) != Some(peer))
        {
            turn.changes.put(&Key::Peer(id).encode(name), peer);
        }
    }
}

/// Of the protocols that all support, the one that most put first.
pub(super) fn elect_protocol<'a>(peers: impl Iterator<Item = &'a Peer> + Clone) -> Option<String> {
    let offered = peers.clone().next()?.protocols.iter().map(|protocol| &protocol.name);
    let common = offered.filter(|name| peers.clone().all(|peer| peer.metadata(name).is_some()));
    let mut votes: Vec<_> = common.map(|name| (name, 0)).collect();
    for peer in peers {
        let mut choices = peer.protocols.iter();
        let choice = choices.find_map(|it| votes.iter().position(|(name, _)| **name == it.name))?;
        votes[choice].1 += 1;
    }
    votes.into_iter().rev().max_by_key(|(_, votes)| *votes).map(|(name, _)| name.clone())
}

impl Groups {
    /// Evicts the members that are silent, or that have held up a rebalance for too long, and ends
    /// the wait for newcomers.
    pub(in crate::group) fn tick_classic(&self, name: &str, turn: &mut Turn) {
        let (Classic { charter, members }, now) = (self.classic(name), turn.now);
        let (phase, sessions) = (charter.phase(), turn.sessions.of(name));
        let in_phase = sessions.time_in_phase((charter.generation, charter.phase), now);
        if members.is_empty() {
            if in_phase > EMPTY_GROUP_TTL {
                self.forget_classic(name, turn.changes);
            }
            return;
        }
        let patience = members.values().map(|peer| peer.rebalance_timeout_ms).max().unwrap_or(0);
        let is_overdue =
            phase != Phase::Stable && in_phase > Duration::from_millis(patience.into());
        let has_gathered = sessions.gathering_until.take_if(|until| *until <= now).is_some()
            && phase == Phase::Joining;
        let mut is_gone = |id: &String, peer: &Peer| {
            let is_silent = now - sessions.member(id, now).heard > peer.session_timeout();
            match phase {
                Phase::Joining => {
                    !peer.is_waiting && (is_silent || (is_overdue && peer.static_id.is_empty()))
                }
                Phase::Syncing => *id == charter.leader && (is_silent || is_overdue),
                _ => is_silent,
            }
        };
        let gone: Vec<_> = members.iter().filter(|(id, peer)| is_gone(id, peer)).collect();
        // Static members that are late keep their place, and are assigned to without being asked.
        let goes_on_without_some = is_overdue && members.values().any(|peer| peer.is_waiting);
        if gone.is_empty() && !goes_on_without_some && !has_gathered {
            return;
        }
        let mut round = Round::of(self, name, turn);
        for (id, _) in gone {
            tracing::info!(group = name, member = id, "timed out");
            round.group.members.remove(id);
        }
        if goes_on_without_some {
            round.begin_generation()
        } else {
            round.rebalance()
        }
        round.record();
    }

    /// Drops what is remembered of a classic group that has no members.
    pub(in crate::group) fn forget_classic(&self, name: &str, changes: &mut crate::state::Changes) {
        if *self.classic(name) != Classic::default() {
            changes.delete(&Key::Charter.encode(name));
        }
    }
}
