//! The claims that a consumer holds, and what each assignment does to them. No I/O happens here.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use tidelog_proto::v1;

use crate::consumer::claim::{Claim, Holder, Inherited};
use crate::consumer::cursor::{Place, TopicRef};
use crate::{Error, Offset, Timestamp};

/// What the consumer has not heard yet. It cannot pile up for long, since a consumer that is not
/// polled leaves its group.
#[derive(Debug)]
pub(in crate::consumer) enum News {
    Assigned(Vec<Arc<Claim>>),
    Revoked(Vec<Arc<Claim>>),
    Lost(Vec<Arc<Claim>>),
    /// A transaction was aborted, so these have gone back, and the reader has to follow.
    Rewound(Vec<Arc<Claim>>),
    Trouble(Error),
    /// The consumer is out of the group for good.
    Ended(Error),
}

#[derive(Debug, Default)]
pub(super) struct Roster {
    /// `None` while it has no id that the broker may know.
    pub holder: Option<Holder>,
    pub version: u64,
    /// When the broker may give its partitions to others, unless it is heard from again.
    pub valid_until: Option<Instant>,
    pub expects_more: bool,
    pub news: VecDeque<News>,
    /// By topic id and partition.
    reading: BTreeMap<(String, u32), Arc<Claim>>,
    /// Revoked, and not given up yet.
    pub finishing: Vec<Arc<Claim>>,
    /// Lost since the last transaction ended. The next cannot commit what they have yielded.
    pub forfeited: Vec<Arc<Claim>>,
    /// Whether a transaction is being committed.
    pub is_held: bool,
    /// Why it cannot be told whether one was, which leaves no place to read on from.
    pub doubt: Option<Error>,
    /// Why the consumer is out of the group for good. It is set as its partitions are lost.
    pub fate: Option<Error>,
}

impl Roster {
    pub fn claims(&self) -> Vec<Arc<Claim>> {
        self.reading.values().chain(&self.finishing).cloned().collect()
    }

    pub fn add(&mut self, claim: Arc<Claim>) {
        self.reading.insert((claim.topic.id.clone(), claim.partition), claim);
    }

    pub fn assign(&mut self, assignment: v1::Assignment) {
        let holder = self.holder.clone().expect("only a member is assigned partitions");
        let mut before = std::mem::take(&mut self.reading);
        let (mut lost, mut assigned) = (Vec::new(), Vec::<Arc<Claim>>::new());
        for v1::Lease { topic: name, topic_id: id, partition, lease, bookmark } in assignment.leases
        {
            match before.remove(&(id.clone(), partition)) {
                Some(same) if same.lease == lease => self.add(same),
                overruled => {
                    lost.extend(overruled);
                    let shared = assigned.last().map(|last| &last.topic).filter(|it| it.id == id);
                    let topic = shared.cloned().unwrap_or_else(|| Arc::new(TopicRef { name, id }));
                    let place = bookmark
                        .as_ref()
                        .map(|it| Place { offset: Offset(it.offset), epoch: it.epoch });
                    let claim = Claim::new(topic, partition, lease, holder.clone(), place);
                    let v1::Bookmark { metadata, commit_time, .. } = bookmark.unwrap_or_default();
                    claim.inherited.get_or_init(|| Inherited {
                        metadata,
                        commit_time: Timestamp(commit_time),
                    });
                    assigned.push(Arc::clone(&claim));
                    self.add(claim);
                }
            }
        }
        let revoked: Vec<_> = before.into_values().collect();
        self.finishing.extend(revoked.iter().cloned());
        self.forfeit(&lost);
        self.announce(News::Lost, lost);
        self.announce(News::Revoked, revoked);
        self.announce(News::Assigned, assigned);
        (self.version, self.expects_more) = (assignment.version, assignment.expects_more);
    }

    /// Drops every claim, because the membership is over.
    pub fn lose_all(&mut self) {
        self.forfeit(&self.claims());
        let lost = std::mem::take(&mut self.reading).into_values().collect();
        self.announce(News::Lost, lost);
        self.finishing.clear();
        (self.valid_until, self.expects_more) = (None, true);
    }

    fn forfeit(&mut self, claims: &[Arc<Claim>]) {
        if !claims.is_empty() {
            // The newest are kept in any case, since the consumer may be yielding from one just now.
            self.forfeited.retain(|claim| claim.is_unsettled());
            self.forfeited.extend_from_slice(claims);
        }
    }

    fn announce(&mut self, news: fn(Vec<Arc<Claim>>) -> News, claims: Vec<Arc<Claim>>) {
        if !claims.is_empty() {
            self.news.push_back(news(claims));
        }
    }

    /// Has the consumer yield `error`, unless it is still to yield an earlier one.
    pub fn complain(&mut self, error: Error) {
        if !self.news.iter().any(|news| matches!(news, News::Trouble(_))) {
            self.news.push_back(News::Trouble(error));
        }
    }
}

#[cfg(test)]
mod tests;
