//! The background task that sends a producer's batches to the broker and hands back the answers.
//!
//! The task connects when there is something to send, and reconnects with backoff after a failure.
//! It outlives its [`Producer`](crate::Producer) until the buffer is empty.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tidelog_proto::v1;

use super::buffer::QueueId;
use super::in_flight::{InFlight, StreamId};
use super::loss::LossDetector;
use super::options::Options;
use super::pipeline::PackedBatch;
use super::queue::ReadyBatch;
use super::shared::Shared;
use super::streams::{StreamEvent, Streams};
use crate::backoff::Backoff;
use crate::{Acks, Compression, Delivered, Error, ErrorKind, Offset, Retry, Timestamp, offload};

/// How many batches are compressed at once.
const MAX_PACKING: usize = 8;
/// How many events are handled before the next requests are sent.
const MAX_EVENTS: usize = 256;

pub(super) struct Sender {
    shared: Arc<Shared>,
    packing: FuturesOrdered<BoxFuture<'static, (QueueId, PackedBatch)>>,
    in_flight: InFlight,
    streams: Streams,
    backoff: Backoff,
    /// Why the broker cannot be reached, until it has answered again.
    outage: Option<Error>,
    loss_detector: LossDetector,
}

impl Sender {
    pub fn new(shared: Arc<Shared>) -> Sender {
        Sender {
            in_flight: InFlight::new(&shared.options, shared.client.max_backoff()),
            shared,
            packing: FuturesOrdered::new(),
            streams: Streams::new(),
            backoff: Backoff::default(),
            outage: None,
            loss_detector: LossDetector::default(),
        }
    }

    pub async fn run(mut self) {
        let mut route_changes = self.shared.router.changes();
        while !self.shared.is_finished() {
            let linger_ends = self.take_batches();
            self.send();
            let wake_at = linger_ends.into_iter().chain(self.in_flight.next_tick()).min();
            let event = next_event(&mut self.streams, &self.in_flight, &self.shared);
            tokio::select! {
                biased;
                (stream, event) = event => self.handle(stream, event).await,
                Some(()) = route_changes.next() => self.in_flight.unblock(),
                Some((queue, batch)) = self.packing.next() => {
                    self.in_flight.push(queue, batch, Instant::now());
                }
                () = self.shared.work.notified() => {}
                () = sleep_until(wake_at) => {}
            }
            self.handle_ready().await;
            self.tick();
            self.complete();
        }
    }

    /// Takes in all else that is ready, so that the requests which that allows leave together.
    async fn handle_ready(&mut self) {
        for _ in 0..MAX_EVENTS {
            let event = next_event(&mut self.streams, &self.in_flight, &self.shared).now_or_never();
            let Some((stream, event)) = event else { break };
            self.handle(stream, event).await;
        }
        while let Some(Some((queue, batch))) = self.packing.next().now_or_never() {
            self.in_flight.push(queue, batch, Instant::now());
        }
    }

    /// Starts compressing the batches that are ready. Returns when the next batch's linger ends.
    fn take_batches(&mut self) -> Option<Instant> {
        let mut buffer = self.shared.buffer.lock();
        let linger_ends = buffer.expire_linger(Instant::now());
        while self.packing.len() < MAX_PACKING
            && let Some((queue, ready)) = buffer.take()
        {
            let (options, transaction) = (self.shared.options, buffer.transaction.clone());
            self.packing.push_back(pack(queue, ready, options, transaction).boxed());
        }
        linger_ends
    }

    fn send(&mut self) {
        let Sender { shared, in_flight, streams, backoff, outage, .. } = self;
        // A producer id comes with a new stream.
        if in_flight.wants_id() && !in_flight.has_unanswered() && streams.close_open() {
            in_flight.unblock();
        }
        while let Some((stream, request)) = in_flight
            .next_request(|it| streams.want(shared.router.route(&it.topic, it.partition())))
        {
            streams.send(stream, request);
        }
        // With only one route, its stream can be opened while the first batch still lingers.
        if streams.are_closed()
            && let Some(route) = shared.router.only_route()
            && !shared.buffer.lock().is_empty()
        {
            streams.want(route);
        }
        streams.open_wanted(in_flight.wants_id(), || {
            outage.as_ref().map(|_| backoff.next_delay_up_to(shared.client.max_backoff()))
        });
    }

    async fn handle(&mut self, stream: StreamId, event: StreamEvent) {
        match event {
            StreamEvent::Opened(Ok(Some(id))) if self.in_flight.wants_id() => {
                self.in_flight.identify(id)
            }
            StreamEvent::Opened(Ok(_)) => self.in_flight.unblock(),
            StreamEvent::Opened(Err(error)) => {
                if error.retry() == Retry::Never {
                    self.in_flight.give_up(&error);
                }
                self.shared.client.report_failure(self.streams.transport(stream));
                self.in_flight.unblock();
                self.outage = Some(error);
            }
            StreamEvent::Answer(reply) => self.answer(stream, reply).await,
            StreamEvent::Broke(cause) => self.disconnect(stream, &cause),
        }
    }

    async fn answer(&mut self, stream: StreamId, reply: v1::ProduceResponse) {
        let Some((queue, request)) = self.in_flight.next_to_be_answered(stream) else {
            return self.disconnect(stream, "it answered a request that was not made");
        };
        (self.outage, self.backoff) = (None, Backoff::default());
        let mut answer = match (reply.error, reply.appended.into_iter().next()) {
            (Some(error), _) => Err(Error::from(error)),
            (None, None) => Err(ErrorKind::Internal.because("the broker's reply has no offset")),
            (None, Some(appended)) => Ok(appended),
        };
        if let Err(refusal) = &answer {
            self.shared.client.report_refusal(refusal);
        }
        if let Err(loss) =
            self.loss_detector.check(&self.shared.client, queue, request, &answer).await
        {
            if self.shared.options.stop_on_failure && loss.kind() == ErrorKind::RecordsLost {
                // Sending the batch again would leave a hole before it.
                answer = answer.map_err(|_| loss.clone());
            }
            self.shared.complete(|buffer| buffer.report(loss));
        }
        self.in_flight.answer(stream, answer, Instant::now());
    }

    fn disconnect(&mut self, stream: StreamId, cause: &str) {
        self.streams.close(stream);
        let transport = self.streams.transport(stream);
        self.shared.client.report_failure(transport);
        self.in_flight.disconnect(stream, &transport.outcome_unknown(cause), Instant::now());
        self.outage = Some(transport.disconnected(cause));
    }

    fn tick(&mut self) {
        let timeout = self.shared.options.delivery_timeout;
        let why = || {
            let cause =
                self.outage.as_ref().map_or("the broker did not answer".into(), Error::to_string);
            ErrorKind::Unavailable.because(format!("gave up after {timeout:?}: {cause}"))
        };
        for stream in self.in_flight.tick(Instant::now(), why) {
            self.disconnect(stream, &format!("it took longer than {timeout:?}"));
        }
    }

    fn complete(&mut self) {
        if self.in_flight.completed.is_empty() {
            return;
        }
        let delivered = |appended: v1::Appended| Delivered {
            partition: appended.partition,
            offset: Offset(appended.base_offset),
            append_time: Timestamp(appended.append_time),
        };
        self.shared.complete(|buffer| {
            for (queue, result) in self.in_flight.completed.drain(..) {
                buffer.complete(queue, result.map(delivered));
            }
        });
    }
}

impl Drop for Sender {
    /// A runtime that shuts down drops its tasks. Callers that wait on other runtimes must not
    /// hang.
    fn drop(&mut self) {
        self.shared.complete(|buffer| buffer.abandon());
    }
}

fn next_event(
    streams: &mut Streams,
    in_flight: &InFlight,
    shared: &Shared,
) -> impl Future<Output = (StreamId, StreamEvent)> {
    poll_fn(|cx| streams.poll_event(&shared.client, |stream| in_flight.is_waiting_on(stream), cx))
}

async fn pack(
    queue: QueueId,
    ready: ReadyBatch,
    options: Options,
    transaction: Option<v1::Transaction>,
) -> (QueueId, PackedBatch) {
    let ReadyBatch { topic, builder, resume, likely } = ready;
    let is_slow = options.compression != Compression::None && builder.size() > offload::SMALL_BYTES;
    let pack = move || builder.pack(options.compression);
    let acks = match options.acks {
        Acks::All => v1::Acks::All,
        Acks::None => v1::Acks::None,
    };
    let request = v1::ProduceRequest {
        topic: topic.name.clone(),
        partition: Some(queue.partition),
        acks: acks.into(),
        resume,
        topic_id: topic.id.clone(),
        transaction,
        likely_partitions: likely,
        ..Default::default()
    };
    (queue, PackedBatch { request, batch: if is_slow { offload::run(pack).await } else { pack() } })
}

async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}
