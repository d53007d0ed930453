//! A producer's gRPC streams: one to a broker on its own, and in a cluster one for each route in
//! use. A stream is opened when a batch needs it.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tidelog_proto::v1;

use super::in_flight::{StreamId, Target};
use crate::cluster::{NODE_IS_LOST, Route};
use crate::duplex::{self, Replies, Requests};
use crate::router::Watchdog;
use crate::transport::{Transport, root_cause};
use crate::{Client, Result};

const PATH: &str = "/tidelog.v1.Log/ProduceStream";
/// The number of the field `ProduceRequest.batch`.
const BATCH_FIELD: u32 = 4;

pub(super) struct Streams {
    streams: Vec<Stream>,
    /// The stream that is polled first, so that a busy one cannot starve the others.
    next: usize,
}

struct Stream {
    route: Route,
    connection: Connection,
    watchdog: Watchdog,
}

enum Connection {
    Closed,
    /// Closed, and a batch waits for it.
    Wanted,
    /// The future also fetches a producer id, if one is needed.
    Opening(BoxFuture<'static, Result<(Connection, Option<i64>)>>),
    /// Every queued request is a batch in the buffer, whose limit therefore bounds the queue.
    Open(Requests, Box<Replies>),
}

pub(super) enum StreamEvent {
    /// The stream is open, with a producer id if one was asked for, or else is closed again.
    Opened(Result<Option<i64>>),
    Answer(v1::ProduceResponse),
    Broke(String),
}

impl Streams {
    pub fn new() -> Streams {
        Streams { streams: Vec::new(), next: 0 }
    }

    /// Returns the stream for `route`. If that is closed, [`Streams::open_wanted`] opens it.
    pub fn want(&mut self, route: Route) -> Target {
        let found = self.streams.iter().position(|it| it.route == route);
        let index = found.unwrap_or_else(|| {
            let new =
                Stream { route, connection: Connection::Closed, watchdog: Watchdog::default() };
            let closed = |it: &Stream| matches!(it.connection, Connection::Closed);
            let index = self.streams.iter().position(closed).unwrap_or(self.streams.len());
            match self.streams.get_mut(index) {
                Some(unused) => *unused = new,
                None => self.streams.push(new),
            }
            index
        });
        let connection = &mut self.streams[index].connection;
        if matches!(connection, Connection::Closed) {
            *connection = Connection::Wanted;
        }
        Target { stream: StreamId(index), is_open: matches!(connection, Connection::Open(..)) }
    }

    /// Whether no stream is open, or on its way to being open.
    pub fn are_closed(&self) -> bool {
        self.streams.iter().all(|it| matches!(it.connection, Connection::Closed))
    }

    /// Starts opening the streams that batches wait for, each after its `pause`.
    pub fn open_wanted(&mut self, wants_id: bool, mut pause: impl FnMut() -> Option<Duration>) {
        for stream in
            self.streams.iter_mut().filter(|it| matches!(it.connection, Connection::Wanted))
        {
            let opening = open(stream.route.transport.another(), wants_id, pause());
            stream.connection = Connection::Opening(opening.boxed());
        }
    }

    pub fn send(&self, stream: StreamId, mut request: v1::ProduceRequest) {
        let Connection::Open(requests, _) = &self.streams[stream.0].connection else {
            unreachable!("a request is made only for a stream that is open")
        };
        let batch = std::mem::take(&mut request.batch);
        requests.send_with_field(&request, BATCH_FIELD, batch);
    }

    pub fn transport(&self, stream: StreamId) -> &Transport {
        &self.streams[stream.0].route.transport
    }

    pub fn close(&mut self, stream: StreamId) {
        let stream = &mut self.streams[stream.0];
        (stream.connection, stream.watchdog) = (Connection::Closed, Watchdog::default());
    }

    /// Closes the streams that are open. Returns true if there were any.
    pub fn close_open(&mut self) -> bool {
        let mut had_any = false;
        for index in 0..self.streams.len() {
            if matches!(self.streams[index].connection, Connection::Open(..)) {
                self.close(StreamId(index));
                had_any = true;
            }
        }
        had_any
    }

    /// Polls for the next event of any stream. `is_waiting` tells if a stream has an unanswered
    /// request.
    pub fn poll_event(
        &mut self,
        client: &Client,
        is_waiting: impl Fn(StreamId) -> bool,
        cx: &mut Context<'_>,
    ) -> Poll<(StreamId, StreamEvent)> {
        for index in (self.next..self.streams.len()).chain(0..self.next) {
            let (id, stream) = (StreamId(index), &mut self.streams[index]);
            if let Poll::Ready(event) = stream.poll_event(client, is_waiting(id), cx) {
                (stream.watchdog, self.next) = (Watchdog::default(), index + 1);
                return Poll::Ready((id, event));
            }
        }
        Poll::Pending
    }
}

impl Stream {
    fn poll_event(
        &mut self,
        client: &Client,
        is_waiting: bool,
        cx: &mut Context<'_>,
    ) -> Poll<StreamEvent> {
        let Stream { route, connection, watchdog } = self;
        Poll::Ready(match connection {
            Connection::Closed | Connection::Wanted => return Poll::Pending,
            Connection::Opening(opening) => {
                let outcome = match opening.poll_unpin(cx) {
                    Poll::Ready(outcome) => outcome,
                    Poll::Pending => {
                        ready!(watchdog.poll(client, route, cx));
                        Err(route.transport.disconnected(NODE_IS_LOST))
                    }
                };
                *connection = Connection::Closed;
                StreamEvent::Opened(outcome.map(|(opened, id)| {
                    *connection = opened;
                    id
                }))
            }
            Connection::Open(_, replies) => match replies.poll_next(cx) {
                Poll::Ready(Some(Ok(reply))) => StreamEvent::Answer(reply),
                Poll::Ready(Some(Err(status))) => StreamEvent::Broke(root_cause(&status)),
                Poll::Ready(None) => StreamEvent::Broke("it ended the stream".to_owned()),
                Poll::Pending if is_waiting && watchdog.poll(client, route, cx).is_ready() => {
                    StreamEvent::Broke(NODE_IS_LOST.to_owned())
                }
                Poll::Pending => return Poll::Pending,
            },
        })
    }
}

/// Opens a stream. No batch is sent before this returns, so a failure leaves no outcome unknown.
async fn open(
    transport: Transport,
    wants_id: bool,
    pause: Option<Duration>,
) -> Result<(Connection, Option<i64>)> {
    if let Some(pause) = pause {
        tokio::time::sleep(pause).await;
    }
    let mut id = None;
    if wants_id {
        let reply =
            transport.first_call(transport.log().init_producer(v1::InitProducerRequest {})).await;
        id = Some(reply?.producer_id);
    }
    let (requests, call) = duplex::prepare();
    let replies = transport.first_call(call.begin(transport.channel(), PATH)).await?;
    Ok((Connection::Open(requests, Box::new(replies)), id))
}
