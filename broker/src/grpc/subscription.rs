//! A pushed fetch over many partitions.
//!
//! Each followed partition is either in the queue of those to read, or waits for records. They are
//! read in turn, so a busy one cannot starve the rest, and only while the client's window has room.

use std::collections::{BTreeMap, VecDeque};

use futures_util::future::{AbortHandle, Abortable, BoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, Stream, StreamExt};
use prost::Message;
use tidelog_proto::to_status;
use tidelog_proto::v1::{self, FetchResponse, SubscribeRequest};
use tidelog_protocol::{Error, Isolation, Result};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::Service;
use super::fetch::{Cursor, Shape, decode_from};
use crate::broker::{Broker, Start, stopping};

/// The most partitions read in one trip to a blocking thread. A trip also ends at a reply's size.
const MAX_ROUND: usize = 64;

/// A topic's name and a partition.
type Key = (String, u32);
type Replies = mpsc::Sender<Result<FetchResponse, Status>>;

struct Subscription {
    service: Service,
    replies: Replies,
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

pub fn start(
    service: Service,
    requests: Streaming<SubscribeRequest>,
) -> impl Stream<Item = Result<FetchResponse, Status>> {
    let (replies, stream) = mpsc::channel(1);
    tokio::spawn(async move {
        let stop = service.stop.clone();
        let status = tokio::select! {
            () = replies.closed() => return,
            () = stop.cancelled() => to_status(stopping()),
            outcome = run(service, requests, replies.clone()) => match outcome {
                Ok(()) => return,
                Err(status) => status,
            },
        };
        // If this fails, the client has gone.
        let _ = replies.send(Err(status)).await;
    });
    ReceiverStream::new(stream)
}

async fn run(
    service: Service,
    mut requests: Streaming<SubscribeRequest>,
    replies: Replies,
) -> Result<(), Status> {
    let Some(first) = requests.message().await? else { return Ok(()) };
    let window = i64::try_from(first.window_bytes).ok().filter(|bytes| *bytes > 0);
    let mut this = Subscription {
        service,
        replies,
        shape: Shape::new(first.format(), first.max_bytes),
        isolation: first.isolation().into(),
        window,
        followed: BTreeMap::new(),
        ready: VecDeque::new(),
        waiting: FuturesUnordered::new(),
    };
    this.change(first).await;
    let mut is_open = true;
    while is_open || !this.followed.is_empty() {
        let may_read = !this.ready.is_empty() && this.window.is_none_or(|room| room > 0);
        tokio::select! {
            biased;
            request = requests.message(), if is_open => match request? {
                Some(request) => this.change(request).await,
                // Nothing can be released any more.
                None => (is_open, this.window) = (false, None),
            },
            Some(woken) = this.waiting.next() => woken.into_iter().for_each(|key| this.wake(key)),
            () = std::future::ready(()), if may_read => this.read_round().await,
        }
    }
    Ok(())
}

impl Subscription {
    async fn change(&mut self, request: SubscribeRequest) {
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
                Err(error) => self.send(refusal(key, error), tag).await,
            }
        }
    }

    fn wake(&mut self, key: Key) {
        if self.followed.get_mut(&key).and_then(|followed| followed.waiter.take()).is_some() {
            self.ready.push_back(key);
        }
    }

    async fn read_round(&mut self) {
        let round = self.ready.iter().take(MAX_ROUND).map(|key| self.followed[key].cursor.clone());
        let (round, shape): (Vec<_>, _) = (round.collect(), self.shape);
        let room = self.window.map_or(shape.max_bytes, |room| shape.max_bytes.min(room as u64));
        let share = self.service.replies.take(shape.max_bytes).await;
        let outcomes =
            self.service.broker.run(move |it| read_in_turn(it, round, shape, room)).await;
        drop(share);

        for (cursor, outcome) in outcomes {
            let key = self.ready.pop_front().expect("the round came from the front of the queue");
            let followed = self.followed.get_mut(&key).expect("what is in the queue is followed");
            let tag = followed.tag;
            let response = match outcome {
                Ok(response) => response,
                Err(error) => {
                    self.followed.remove(&key);
                    self.send(refusal(key, error), tag).await;
                    continue;
                }
            };
            let has_moved = cursor.from != followed.cursor.from;
            let is_news = !std::mem::replace(&mut followed.is_answered, true) || has_moved;
            followed.cursor = cursor;
            if response.next_offset < response.end_offset {
                self.ready.push_back(key);
            } else {
                let readable = followed.cursor.readable_after(&response).map(|()| key);
                let (waiter, handle) = abortable(readable.boxed());
                followed.waiter = Some(handle);
                self.waiting.push(waiter);
            }
            if is_news {
                self.send(response, tag).await;
            }
        }
    }

    async fn send(&mut self, mut response: FetchResponse, tag: u64) {
        response.tag = tag;
        response.cost_bytes = response.encoded_len() as u64;
        if let Some(room) = &mut self.window {
            *room = room.saturating_sub_unsigned(response.cost_bytes);
        }
        // If this fails, the client has gone, and the task is about to be dropped.
        let _ = self.replies.send(Ok(response)).await;
    }
}

/// Reads from the front of `round` until the replies fill `room`.
fn read_in_turn(
    broker: &Broker,
    round: Vec<Cursor>,
    shape: Shape,
    room: u64,
) -> Vec<(Cursor, Result<FetchResponse>)> {
    let (mut outcomes, mut bytes) = (Vec::new(), 0);
    for mut cursor in round {
        let outcome = cursor.read(broker, shape);
        bytes += outcome.as_ref().map_or(0, Message::encoded_len) as u64;
        outcomes.push((cursor, outcome));
        if bytes >= room {
            break;
        }
    }
    outcomes
}

fn refusal((topic, partition): Key, error: Error) -> FetchResponse {
    FetchResponse { topic, partition, error: Some(error.into()), ..FetchResponse::default() }
}
