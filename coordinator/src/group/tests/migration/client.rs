//! A classic consumer that behaves as Kafka's Java client does, and knows only what it is told.

use bytes::{BufMut, Bytes};

use super::*;
use crate::group::classic::embedded::{self, Assignment, TopicPartitions};
use crate::group::classic::{ClassicMember, Identity, JoinReply, Protocol};

/// What the consumer does next.
#[derive(Default)]
enum Next {
    #[default]
    Join,
    AwaitJoin,
    /// A leader sends these assignments.
    Sync(BTreeMap<String, Bytes>),
    AwaitSync,
    /// It has this assignment, and has not acted on it yet.
    Adopt(BTreeSet<u32>),
    Heartbeat,
}

pub struct ClassicConsumer {
    pub who: Identity,
    /// The partitions of the topic `t` that it is reading.
    pub owned: BTreeSet<u32>,
    is_cooperative: bool,
    is_new: bool,
    next: Next,
}

pub fn subscription(topic: &str, owned: &BTreeSet<u32>) -> Bytes {
    let mut bytes = vec![0, 1, 0, 0, 0, 1];
    bytes.put_u16(topic.len() as u16);
    bytes.put_slice(topic.as_bytes());
    bytes.put_i32(-1);
    let owned = assignment(owned.iter().copied());
    bytes.put_slice(&owned[2..owned.len() - 4]);
    bytes.into()
}

pub fn assignment(partitions: impl IntoIterator<Item = u32>) -> Bytes {
    let partitions = Vec::from_iter(partitions);
    embedded::encode_assignment(&[TopicPartitions { topic: "t".into(), partitions }])
}

pub fn member_with(metadata: Bytes) -> ClassicMember {
    ClassicMember { protocols: vec![Protocol { name: "p".into(), metadata }], ..offering(&[]) }
}

fn flatten(named: Vec<TopicPartitions>) -> BTreeSet<u32> {
    named.into_iter().flat_map(|it| it.partitions).collect()
}

impl ClassicConsumer {
    /// An id such as `s#2` makes a static member.
    pub fn new(id: &str, is_cooperative: bool) -> ClassicConsumer {
        let (who, owned) = (identity(id, -1), BTreeSet::new());
        ClassicConsumer { who, owned, is_cooperative, is_new: true, next: Next::Join }
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.next, Next::Heartbeat)
    }

    /// Makes one call, or takes in one answer. Fails if the consumer has lost its place.
    pub fn act(&mut self, it: &mut Coordinator) -> Result<()> {
        self.next = match self.call(it) {
            Err(error) if error.kind() == Rebalancing => Next::Join,
            next => next?,
        };
        Ok(())
    }

    /// Forgets the call that is under way, as when a connection breaks, and joins again.
    pub fn lose_answer(&mut self) {
        if !self.is_settled() {
            self.next = Next::Join;
        }
    }

    fn call(&mut self, it: &mut Coordinator) -> Result<Next> {
        let who = &self.who;
        Ok(match std::mem::take(&mut self.next) {
            Next::Join => {
                self.owned.retain(|_| self.is_cooperative);
                let static_id = who.static_id.clone();
                let member =
                    ClassicMember { static_id, ..member_with(subscription("t", &self.owned)) };
                let is_new = std::mem::take(&mut self.is_new);
                it.step(|group, step| group.classic_join(who, is_new, "consumer", member, step))?;
                Next::AwaitJoin
            }
            Next::AwaitJoin => {
                let Some(reply) = it.group().classic_join_reply(who)? else {
                    return Ok(Next::AwaitJoin);
                };
                self.who.generation = reply.metadata.generation;
                Next::Sync(assign(&reply, it.logs("t").len()))
            }
            Next::Sync(assignments) => {
                it.step(|group, step| group.classic_sync(who, assignments, step))?;
                Next::AwaitSync
            }
            Next::AwaitSync => match it.group().classic_sync_reply(who)? {
                Some(reply) => {
                    Next::Adopt(flatten(Assignment::decode(&reply.assignment).unwrap().partitions))
                }
                None => Next::AwaitSync,
            },
            Next::Adopt(assigned) => {
                let has_revoked = !self.owned.is_subset(&assigned);
                self.owned = assigned;
                if has_revoked { Next::Join } else { Next::Heartbeat }
            }
            Next::Heartbeat => {
                it.step(|group, step| group.classic_heartbeat(who, step))?;
                Next::Heartbeat
            }
        })
    }
}

/// The leader's work: round robin, leaving out what another member must give up first.
fn assign(reply: &JoinReply, partitions: usize) -> BTreeMap<String, Bytes> {
    let owned = reply.members.iter().map(|it| embedded::owned_partitions(&it.metadata).unwrap());
    let owned = Vec::from_iter(owned.map(flatten));
    let assignments = reply.members.iter().enumerate().map(|(index, member)| {
        let is_free = |partition: &u32| {
            owned[index].contains(partition) || owned.iter().all(|it| !it.contains(partition))
        };
        let target = (index as u32..partitions as u32).step_by(owned.len());
        (member.id.clone(), assignment(target.filter(is_free)))
    });
    assignments.collect()
}
