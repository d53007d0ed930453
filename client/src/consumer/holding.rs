//! A consumer as a stream job sees it: a job commits bookmarks of its own making, in a transaction.

use tidelog_proto::v1;

use super::claim::Claim;
use super::cursor::{Cursor, Place, State, TopicRef};
use crate::{Bookmark, Consumer, Error, Record};

/// A partition that is read, or that was revoked at the last poll.
#[derive(Debug)]
pub(crate) struct Holding {
    /// Where reading would go on: offset 0, unless it `has_position`.
    pub bookmark: Bookmark,
    pub has_position: bool,
    pub has_ended: bool,
    /// How many offsets are waiting. That is not known before the first reply, or once it is revoked.
    pub unread: Option<u64>,
    /// The metadata of the bookmark that the partition was assigned with.
    pub inherited: String,
}

impl Holding {
    fn new(topic: &TopicRef, partition: u32, place: Option<Place>, claim: Option<&Claim>) -> Self {
        let lease = claim.map_or(0, |claim| claim.lease);
        Holding {
            bookmark: Bookmark { lease, ..topic.bookmark(partition, place.unwrap_or_default()) },
            has_position: place.is_some(),
            has_ended: false,
            unread: None,
            inherited: claim
                .and_then(|claim| claim.inherited.get())
                .map(|it| it.metadata.clone())
                .unwrap_or_default(),
        }
    }
}

impl Consumer {
    /// The next record, if it lies in the batch that is open. The session is checked only between batches,
    /// since nothing that a job makes counts unless the broker takes its commit.
    #[inline(always)]
    pub(crate) fn at_hand(&mut self) -> Option<Record> {
        self.0.unchecked_record_at_hand()
    }

    pub(crate) fn holdings(&self) -> Vec<Holding> {
        let read = |it: &Cursor| Holding {
            has_ended: it.is_at_bound(),
            unread: it.unread(),
            ..Holding::new(&it.topic, it.partition, it.place(), it.claim.as_deref())
        };
        let revoked = (self.0.revoked.iter())
            .map(|claim| Holding::new(&claim.topic, claim.partition, claim.next(), Some(claim)));
        self.0.reader.cursors.iter().map(read).chain(revoked).collect()
    }

    /// The commit of some of its holdings, which the broker refuses if any has been lost since.
    pub(crate) fn commit_request(&self, group: &str, of: Vec<Bookmark>) -> v1::CommitRequest {
        let member_id = self.claims().next().map(|claim| claim.holder.member_id.to_string());
        v1::CommitRequest {
            group: group.to_owned(),
            bookmarks: of.into_iter().map(Bookmark::into_wire).collect(),
            member_id: member_id.unwrap_or_default(),
            transaction: None,
        }
    }

    /// Pauses the partitions that have records waiting and that `must_wait` is true of, and resumes the others.
    /// Tells whether any is paused.
    pub(crate) fn pause_only(&mut self, must_wait: impl Fn(&str, u32) -> bool) -> bool {
        let reader = &mut self.0.reader;
        let changes = reader.cursors.iter().filter(|it| {
            (it.state == State::Paused)
                != (it.unread() > Some(0) && must_wait(&it.topic.name, it.partition))
        });
        for index in Vec::from_iter(changes.map(|it| it.tag().index())) {
            match reader.cursors[index].state {
                State::Paused => reader.resume(index),
                _ => reader.halt(index, State::Paused),
            }
        }
        reader.cursors.iter().any(|it| it.state == State::Paused)
    }

    /// Gives up the revoked partitions now, instead of at the next poll.
    pub(crate) fn let_go(&mut self) {
        self.0.let_go();
    }

    /// Why it has lost its partitions, if it must not join again.
    pub(crate) fn fate(&self) -> Option<Error> {
        self.0.group.as_ref()?.fate()
    }

    /// Whether partitions are on their way to this member.
    pub(crate) fn expects_more(&self) -> bool {
        self.0.expects_more()
    }

    /// Counts as a poll, so that a member that is busy with other work is not taken for stuck.
    pub(crate) fn keep_alive(&self) {
        self.0.group.iter().for_each(|group| _ = group.polled());
    }
}
