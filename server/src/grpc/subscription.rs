//! A pushed fetch over many partitions.
//!
//! Each followed partition is either in the queue of those to read, or waits for records. They are
//! read in turn, so a busy one cannot starve the rest, and only while the client's window has room.

use std::collections::{BTreeMap, VecDeque};

use futures_util::future::{AbortHandle, Abortable, BoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use prost::Message;
use tidelog_proto::to_status;
use tidelog_proto::v1::{self, FetchResponse, SubscribeRequest};
use tidelog_protocol::{Error, Isolation, Resource, Result, Right};
use tonic::Status;

use super::Service;
use super::fetch::{Cursor, Page, Shape, decode_from};
use super::wire::{Inbound, Outbound};
use crate::net::{MemoryPermit, Packet, Purse};
use tidelog_broker::access::{Access, Direction};
use tidelog_broker::filter::Filter;
use tidelog_broker::{Start, stopping};

/// The most partitions read in one trip to a blocking thread. A trip also ends at a reply's size.
const MAX_ROUND: usize = 64;

/// A topic's name and a partition.
type Key = (String, u32);

struct Subscription<'a> {
    service: &'a Service,
    outbound: &'a Outbound,
    /// The replies that are about to be sent.
    packet: Packet,
    /// What the last round could not get of memory.
    lacked: u64,
    shape: Shape,
    isolation: Isolation,
    /// How much more the client will take, if it has said.
    window: Option<i64>,
    followed: BTreeMap<Key, Followed>,
    ready: VecDeque<Key>,
    waiting: FuturesUnordered<Abortable<BoxFuture<'static, Key>>>,
}

struct Followed {
    cursor: Cursor,
    tag: u64,
    /// Whether the client has been told where its position lies.
    is_answered: bool,
    /// `None` while it is in the queue.
    waiter: Option<AbortHandle>,
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.waiter.iter().for_each(AbortHandle::abort);
    }
}

pub async fn run(service: &Service, inbound: Inbound, outbound: &Outbound) -> Result<(), Status> {
    outbound.open();
    let outcome = service.stop.run_until_cancelled(push(service, inbound, outbound)).await;
    outcome.unwrap_or_else(|| Err(to_status(stopping())))
}

async fn push(service: &Service, mut inbound: Inbound, outbound: &Outbound) -> Result<(), Status> {
    let Some(first) = inbound.next().await? else { return Ok(()) };
    let (first, permits): (SubscribeRequest, _) = first.decode(&inbound.peer).await?;
    let window = i64::try_from(first.window_bytes).ok().filter(|bytes| *bytes > 0);
    let mut this = Subscription {
        service,
        outbound,
        packet: Packet::default(),
        lacked: 0,
        shape: Shape::new(first.format(), first.max_bytes),
        isolation: first.isolation().into(),
        window,
        followed: BTreeMap::new(),
        ready: VecDeque::new(),
        waiting: FuturesUnordered::new(),
    };
    let mut rights_changed = Box::pin(service.broker.rights_changed());
    this.change(first, permits).await.map_err(to_status)?;
    let mut is_open = true;
    while is_open || !this.followed.is_empty() {
        let may_read = !this.ready.is_empty() && this.window.is_none_or(|room| room > 0);
        tokio::select! {
            biased;
            request = inbound.next(), if is_open => match request? {
                Some(request) => {
                    let (request, permits) = request.decode(&inbound.peer).await?;
                    this.change(request, permits).await.map_err(to_status)?;
                }
                // Nothing can be released any more.
                None => (is_open, this.window) = (false, None),
            },
            Some(woken) = this.waiting.next() => woken.into_iter().for_each(|key| this.wake(key)),
            () = &mut rights_changed => {
                rights_changed = Box::pin(service.broker.rights_changed());
                service.broker.check_login().map_err(to_status)?;
                this.check_rights();
            }
            () = may_send(service, outbound), if may_read => this.read_round().await,
        }
    }
    Ok(())
}

async fn may_send(service: &Service, outbound: &Outbound) {
    outbound.ready().await;
    service.broker.pace(Direction::Fetch).await;
}

impl Subscription<'_> {
    /// Has each partition that may no longer be read find that out now, and not with its next record.
    fn check_rights(&mut self) {
        let is_lost =
            |(topic, _): &&Key| !self.service.broker.may(Right::Read, Resource::Topic, topic);
        let lost: Vec<_> = self.followed.keys().filter(is_lost).cloned().collect();
        lost.into_iter().for_each(|key| self.wake(key));
    }

    async fn change(
        &mut self,
        request: SubscribeRequest,
        _permits: [MemoryPermit; 2],
    ) -> Result<()> {
        if let Some(text) = &request.filter {
            self.shape.filter = Filter::parse(text)?;
        }
        if let Some(room) = &mut self.window {
            *room = room.saturating_add_unsigned(request.release_bytes);
        }
        let moved = request.unfollow.iter().chain(&request.follow);
        let dropped =
            moved.filter_map(|it| self.followed.remove(&(it.topic.clone(), it.partition)));
        if dropped.count() > 0 {
            self.ready.retain(|key| self.followed.contains_key(key));
        }
        for v1::Cursor { topic: name, partition, from, tag, topic_id } in request.follow {
            let topic = self.service.broker.topic(&name, &topic_id);
            let key = (name, partition);
            match topic.and_then(|topic| topic.check_partition(partition).map(|()| topic)) {
                Ok(topic) => {
                    let from = Start { isolation: self.isolation, ..decode_from(from) };
                    let cursor = Cursor { topic, partition, from };
                    let followed = Followed { cursor, tag, is_answered: false, waiter: None };
                    if self.followed.insert(key.clone(), followed).is_none() {
                        self.ready.push_back(key);
                    }
                }
                Err(error) => {
                    self.outbound.ready().await;
                    self.add(refusal(key, error), tag);
                    self.outbound
                        .send(std::mem::take(&mut self.packet), self.outbound.memory.charge(0));
                }
            }
        }
        Ok(())
    }

    fn wake(&mut self, key: Key) {
        if let Some(waiter) =
            self.followed.get_mut(&key).and_then(|followed| followed.waiter.take())
        {
            waiter.abort();
            self.ready.push_back(key);
        }
    }

    /// Reads from the front of the queue, and on a blocking thread only if that is not in memory.
    async fn read(&mut self, mut purse: Purse) -> (Vec<(Cursor, Result<Page>)>, Purse) {
        let round = self.ready.iter().take(MAX_ROUND).map(|key| self.followed[key].cursor.clone());
        let (broker, shape) = (&self.service.broker, self.shape.clone());
        let room = self.window.map_or(shape.max_bytes, |room| shape.max_bytes.min(room as u64));
        let outcomes = read_in_turn(round.clone(), room, &mut purse, |cursor, purse| {
            cursor.read_from_memory(broker, &shape, purse)
        });
        if !outcomes.is_empty() {
            return (outcomes, purse);
        }
        // A filter can take long over little, and requests wait meanwhile.
        let round: Vec<_> =
            round.take(if shape.filter.picks_all() { MAX_ROUND } else { 1 }).collect();
        let read = move |broker: &Access| {
            let read =
                |cursor: &mut Cursor, purse: &mut Purse| Some(cursor.read(broker, &shape, purse));
            (read_in_turn(round, room, &mut purse, read), purse)
        };
        broker.run(read).await
    }

    async fn read_round(&mut self) {
        let purse = Purse::open(&self.outbound.memory, self.lacked).await;
        let (outcomes, purse) = self.read(purse).await;
        self.lacked = purse.lacked();
        for (cursor, outcome) in outcomes {
            let key = self.ready.pop_front().expect("the round came from the front of the queue");
            let followed = self.followed.get_mut(&key).expect("what is in the queue is followed");
            let tag = followed.tag;
            let page = match outcome {
                Ok(page) => page,
                Err(error) => {
                    self.followed.remove(&key);
                    self.add(refusal(key, error), tag);
                    continue;
                }
            };
            let has_moved = cursor.from != followed.cursor.from;
            let is_news = !std::mem::replace(&mut followed.is_answered, true) || has_moved;
            followed.cursor = cursor;
            if page.head.next_offset < page.head.end_offset {
                self.ready.push_back(key);
            } else {
                let readable = followed.cursor.readable_after(&page.head).map(|()| key);
                let (waiter, handle) = abortable(readable.boxed());
                followed.waiter = Some(handle);
                self.waiting.push(waiter);
            }
            if is_news {
                self.add(page, tag);
            }
        }
        self.outbound.send(std::mem::take(&mut self.packet), purse.into_share());
    }

    fn add(&mut self, Page { mut head, records }: Page, tag: u64) {
        head.tag = tag;
        head.cost_bytes = (head.encoded_len() + records.len()) as u64;
        if let Some(room) = &mut self.window {
            *room = room.saturating_sub_unsigned(head.cost_bytes);
        }
        self.packet.push_message(&head, records);
    }
}

/// Reads from the front of `round` until the replies fill `room`, memory runs short, or `read` declines.
fn read_in_turn(
    round: impl IntoIterator<Item = Cursor>,
    room: u64,
    purse: &mut Purse,
    read: impl Fn(&mut Cursor, &mut Purse) -> Option<Result<Page>>,
) -> Vec<(Cursor, Result<Page>)> {
    let (mut outcomes, mut bytes) = (Vec::new(), 0);
    for mut cursor in round {
        let Some(outcome) = read(&mut cursor, purse) else { break };
        bytes +=
            outcome.as_ref().map_or(0, |page| page.head.encoded_len() + page.records.len()) as u64;
        outcomes.push((cursor, outcome));
        if bytes >= room || purse.lacked() > 0 {
            break;
        }
    }
    outcomes
}

fn refusal((topic, partition): Key, error: Error) -> Page {
    let head =
        FetchResponse { topic, partition, error: Some(error.into()), ..FetchResponse::default() };
    Page { head, ..Page::default() }
}
