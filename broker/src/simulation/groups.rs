//! Bookmarks, committed by a group's members, by outsiders and in transactions. A member that is
//! not heard from goes on as if it still had its partitions.

use std::collections::BTreeMap;
use std::time::Duration;

use tidelog_coordinator::group::{MemberMetadata, Subscription};
use tidelog_protocol::ErrorKind::{self, *};
use tidelog_protocol::Offset;
use tidelog_storage::disk::Clock;
use tidelog_storage::log::LogId;

use super::clients::Member;
use super::events::Event;
use super::model::{BookmarkCommit, TxnId};
use super::plan::pick;
use super::world::{Ack, Answer, TOPICS, World, note};
use crate::NewBookmark;
use crate::access::{Assignment, HeartbeatReply, MemberRef};

/// The group that has members, and one that never has.
const WITH_MEMBERS: &str = "team";
const WITHOUT_MEMBERS: &str = "solo";
const STALE: [ErrorKind; 2] = [MemberEvicted, PartitionLost];

/// A member's id, and the lease under which it has read.
type MemberLease = (String, u64);

impl World {
    pub fn commit_as_outsider(&mut self) {
        let Some(log) = self.any_log() else { return };
        let serial = self.next_serial();
        self.commit(log, serial, None, None);
    }

    pub fn commit_in_transaction(&mut self, txn: TxnId, serial: u64) -> Answer<()> {
        let index = self.rng.usize(..self.members.len());
        match self.any_lease(index) {
            Some((log, member_lease)) => self.commit(log, serial, Some(member_lease), Some(txn)),
            None => match self.any_log() {
                Some(log) => self.commit(log, serial, None, Some(txn)),
                None => Answer::Refused(TopicNotFound),
            },
        }
    }

    fn any_lease(&mut self, index: usize) -> Option<(LogId, MemberLease)> {
        let member = self.members[index].as_ref()?;
        let (log, lease) = match self.rng.u8(..4) {
            0 => *self.rng.choice(&member.old_leases)?,
            _ => self.rng.choice(&member.leases).map(|(log, lease)| (*log, *lease))?,
        };
        Some((log, (member.identity.id.clone(), lease)))
    }

    fn commit(
        &mut self,
        log: LogId,
        serial: u64,
        member_lease: Option<MemberLease>,
        txn: Option<TxnId>,
    ) -> Answer<()> {
        let (broker, group) =
            (self.broker(), if member_lease.is_some() { WITH_MEMBERS } else { WITHOUT_MEMBERS });
        let Some(topic) = self.topic_of(log).filter(|_| self.partition_model(log).epoch > 0) else {
            return Answer::Refused(TopicNotFound);
        };
        let (end, epoch) =
            (self.partition_model(log).observed_end, self.partition_model(log).epoch);
        let offset = Offset(end.saturating_sub(self.rng.u64(..3)));
        let (member, lease) =
            member_lease.as_ref().map(|(id, lease)| (id.as_str(), *lease)).unzip();
        let (partition, metadata, lease) = (log.partition, serial.to_string(), lease.unwrap_or(0));
        let new = vec![NewBookmark { topic, partition, offset, epoch, metadata, lease }];
        note!(self, "    bookmark {serial} at {offset} in {log}, by {member_lease:?} in {txn:?}");
        let answer = match txn {
            None => self.answer("committing", broker.commit(group, member, new, None), &STALE),
            Some(txn) => self.writer(txn, LogId::BOOKMARKS).and_then(|writer| {
                let result = broker.commit(group, member, new, Some(&writer));
                self.answer_to(txn, "committing a bookmark", result, &STALE)
            }),
        };
        match answer.refusal() {
            Some(kind) => self.events.add(Event::StaleMembersRefused, STALE.contains(&kind)),
            None => {
                let commit = BookmarkCommit { serial, place: Some((offset.0, epoch)), txn };
                self.model.bookmarks.push(group, log, commit);
            }
        }
        answer.map(|accepted| {
            let latest = self.model.leases.get(&log).copied().unwrap_or(0);
            assert!(
                member.is_none() || lease >= latest,
                "7: {member_lease:?} wrote after lease {latest}"
            );
            txn.inspect(|txn| self.model.transactions.accept(*txn));
            self.events.add(Event::BookmarksInTransactions, txn.is_some());
            self.wait_for(accepted, Ack::Bookmark { serial });
        })
    }

    pub fn delete_bookmarks(&mut self) {
        let (serial, result) =
            (self.next_serial(), self.broker().delete_bookmarks(WITHOUT_MEMBERS, &[]));
        let answer = self.answer("deleting bookmarks", result, &[GroupNotFound]);
        for log in self.model.partitions.keys().filter(|_| answer.refusal().is_none()) {
            self.model.bookmarks.push(
                WITHOUT_MEMBERS,
                *log,
                BookmarkCommit { serial, place: None, txn: None },
            );
        }
        answer.map(|accepted| self.wait_for(accepted, Ack::Bookmark { serial }));
    }

    /// Reads every bookmark back.
    pub fn read_back_bookmarks(&mut self) {
        for group in [WITHOUT_MEMBERS, WITH_MEMBERS] {
            let broker = self.broker();
            let read = broker
                .unstable_bookmarks(group)
                .and_then(|unstable| Ok((unstable, broker.bookmarks(group)?.sync()?)));
            let Some((unstable, all)) = self.answer("reading bookmarks", read, &[]).done() else {
                continue;
            };
            for (&log, partition_model) in &self.model.partitions {
                let found = all.iter().find(|it| it.topic.log(it.partition) == log);
                let (bookmark, is_stable) =
                    (found.map(|it| &it.bookmark), !unstable.contains(&log));
                let transactions = &mut self.model.transactions;
                let commit =
                    self.model.bookmarks.read((group, log), bookmark, is_stable, transactions);
                // Only a partition that can be read can tell where its epochs ended.
                let found = found.filter(|it| it.topic.epoch(it.partition).is_ok());
                if let Some(((offset, epoch), found)) = commit.and_then(|it| it.place).zip(found) {
                    partition_model.check_truncation(offset, epoch, found.bookmark.offset);
                }
            }
        }
    }

    pub fn act_as_member(&mut self) {
        let index = self.rng.usize(..self.members.len());
        match self.rng.u8(..20) {
            _ if self.members[index].is_none() => self.join(index),
            0 => self.leave(index),
            1..10 => self.heartbeat(index),
            _ => {
                let Some((log, member_lease)) = self.any_lease(index) else { return };
                let serial = self.next_serial();
                self.commit(log, serial, Some(member_lease), None);
            }
        }
    }

    fn join(&mut self, index: usize) {
        let (id, timeout_ms) = (self.next_serial().to_string(), pick(&mut self.rng, &[500, 5000]));
        let metadata = MemberMetadata {
            subscription: Subscription {
                topics: TOPICS.map(Into::into).into(),
                ..Subscription::default()
            },
            session_timeout_ms: timeout_ms,
            release_timeout_ms: timeout_ms,
            ..MemberMetadata::default()
        };
        let result =
            self.broker().join(WITH_MEMBERS, &id, metadata).and_then(|accepted| accepted.sync());
        let Some(assignment) = self.answer(("joining", &id), result, &[]).done() else { return };
        self.members[index] = Some(Member {
            identity: MemberRef { id, ..MemberRef::default() },
            timeout: Duration::from_millis(timeout_ms.into()),
            heard: self.sim.elapsed(),
            leases: BTreeMap::new(),
            old_leases: Vec::new(),
        });
        self.apply_assignment(index, assignment);
    }

    fn heartbeat(&mut self, index: usize) {
        let identity = self.members[index].as_ref().expect("it has joined").identity.clone();
        let result = self.broker().heartbeat(WITH_MEMBERS, &identity).and_then(|it| it.sync());
        match self.answer(("heartbeat", &identity.id), result, &[MemberEvicted]) {
            Answer::Done(news) if !self.chance(self.plan.lost_answers) => {
                self.members[index].as_mut().expect("it has joined").heard = self.sim.elapsed();
                if let HeartbeatReply::Changed(assignment) = news {
                    self.apply_assignment(index, assignment);
                }
            }
            Answer::Refused(MemberEvicted) if self.rng.bool() => self.members[index] = None,
            _ => {}
        }
    }

    /// Gives a member its new assignment, and checks that no other member may still be reading any
    /// of it.
    fn apply_assignment(&mut self, index: usize, assignment: Assignment) {
        let mut member = self.members[index].take().expect("it has joined");
        let leases = assignment.grants.iter().map(|it| (it.topic.log(it.partition), it.lease));
        (member.identity.version, member.leases) = (assignment.version, leases.collect());
        note!(self, "    it has {:?}", member.leases);
        let now = self.sim.elapsed();
        for (&log, &lease) in &member.leases {
            let mut awake = self.members.iter().flatten().filter(|it| now - it.heard <= it.timeout);
            assert!(!awake.any(|it| it.leases.contains_key(&log)), "7: {log} has two owners");
            let before = self.model.leases.insert(log, lease);
            assert!(before <= Some(lease), "7: {log} went back from lease {before:?} to {lease}");
            member.old_leases.push((log, lease));
        }
        self.members[index] = Some(member);
    }

    fn leave(&mut self, index: usize) {
        let member = self.members[index].take().expect("it has joined");
        let result = self.broker().leave(WITH_MEMBERS, &member.identity.id, false);
        self.answer(("leaving", &member.identity.id), result, &[]);
    }
}
