//! The background task that sends a producer's batches to the broker and hands back the answers.
//!
//! The task connects when there is something to send, and reconnects with backoff after a failure.
//! It outlives its [`Producer`](crate::Producer) until the buffer is empty.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tidelog_proto::v1;

use super::buffer::QueueId;
use super::in_flight::InFlight;
use super::loss::LossDetector;
use super::options::Options;
use super::pipeline::PackedBatch;
use super::queue::ReadyBatch;
use super::shared::Shared;
use crate::backoff::Backoff;
use crate::duplex::{self, Replies, Requests};
use crate::transport::root_cause;
use crate::{
    Acks, Client, Compression, Delivered, Error, ErrorKind, Offset, Result, Retry, Timestamp,
    offload,
};

const PATH: &str = "/tidelog.v1.Log/ProduceStream";
/// The number of the field `ProduceRequest.batch`.
const BATCH_FIELD: u32 = 4;
/// How many batches are compressed at once.
const MAX_PACKING: usize = 8;

enum Connection {
    /// Not connected, because there has been nothing to send since the last connection ended.
    None,
    /// The future also fetches a producer id, if one is needed.
    Opening(BoxFuture<'static, Result<(Connection, Option<i64>)>>),
    /// Every queued request is a batch in the buffer, whose limit therefore bounds the queue.
    Open(Requests, Box<Replies>),
}

enum ConnectionEvent {
    Opened(Result<(Connection, Option<i64>)>),
    Answer(v1::ProduceResponse),
    Broke(String),
}

pub(super) struct Sender {
    shared: Arc<Shared>,
    packing: FuturesOrdered<BoxFuture<'static, (QueueId, PackedBatch)>>,
    in_flight: InFlight,
    connection: Connection,
    backoff: Backoff,
    /// Why the broker cannot be reached, until it has answered again.
    outage: Option<Error>,
    loss_detector: LossDetector,
}

impl Sender {
    pub fn new(shared: Arc<Shared>) -> Sender {
        Sender {
            in_flight: InFlight::new(&shared.options),
            shared,
            packing: FuturesOrdered::new(),
            connection: Connection::None,
            backoff: Backoff::default(),
            outage: None,
            loss_detector: LossDetector::default(),
        }
    }

    pub async fn run(mut self) {
        while !self.shared.is_finished() {
            let linger_ends = self.take_batches();
            self.send();
            let wake_at = linger_ends.into_iter().chain(self.in_flight.next_tick()).min();
            tokio::select! {
                biased;
                event = self.connection.next_event() => self.handle(event).await,
                Some((queue, batch)) = self.packing.next() => {
                    self.in_flight.push(queue, batch, Instant::now());
                }
                () = self.shared.work.notified() => {}
                () = sleep_until(wake_at) => {}
            }
            self.tick();
            self.complete();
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
        if matches!(self.connection, Connection::Open(..))
            && self.in_flight.wants_id()
            && !self.in_flight.has_unanswered()
        {
            self.connection = Connection::None;
        }
        match &self.connection {
            Connection::Open(requests, _) => {
                while let Some(mut request) = self.in_flight.next_request() {
                    let batch = std::mem::take(&mut request.batch);
                    requests.send_with_field(&request, BATCH_FIELD, batch);
                }
            }
            Connection::None if !self.shared.buffer.lock().is_empty() => {
                let pause = self.outage.as_ref().map(|_| self.backoff.next_delay());
                let opening = open(self.shared.client.clone(), self.in_flight.wants_id(), pause);
                self.connection = Connection::Opening(opening.boxed());
            }
            _ => {}
        }
    }

    async fn handle(&mut self, event: ConnectionEvent) {
        match event {
            ConnectionEvent::Opened(Ok((connection, id))) => {
                id.into_iter().for_each(|id| self.in_flight.identify(id));
                self.connection = connection;
            }
            ConnectionEvent::Opened(Err(error)) => {
                if error.retry() == Retry::Never {
                    self.in_flight.give_up(&error);
                }
                (self.connection, self.outage) = (Connection::None, Some(error));
            }
            ConnectionEvent::Answer(reply) => self.answer(reply).await,
            ConnectionEvent::Broke(cause) => self.disconnect(&cause),
        }
    }

    async fn answer(&mut self, reply: v1::ProduceResponse) {
        let Some((queue, request)) = self.in_flight.next_to_be_answered() else {
            return self.disconnect("it answered a request that was not made");
        };
        (self.outage, self.backoff) = (None, Backoff::default());
        let mut answer = match (reply.error, reply.appended.into_iter().next()) {
            (Some(error), _) => Err(Error::from(error)),
            (None, None) => Err(ErrorKind::Internal.because("the broker's reply has no offset")),
            (None, Some(appended)) => Ok(appended),
        };
        if let Err(loss) =
            self.loss_detector.check(&self.shared.client, queue, request, &answer).await
        {
            if self.shared.options.stop_on_failure && loss.kind() == ErrorKind::RecordsLost {
                // Sending the batch again would leave a hole before it.
                answer = answer.map_err(|_| loss.clone());
            }
            self.shared.complete(|buffer| buffer.report(loss));
        }
        self.in_flight.answer(answer, Instant::now());
    }

    fn disconnect(&mut self, cause: &str) {
        let transport = self.shared.client.transport();
        self.in_flight.disconnect(&transport.outcome_unknown(cause), Instant::now());
        (self.connection, self.outage) = (Connection::None, Some(transport.disconnected(cause)));
    }

    fn tick(&mut self) {
        let timeout = self.shared.options.delivery_timeout;
        let why = || {
            let cause =
                self.outage.as_ref().map_or("the broker did not answer".into(), Error::to_string);
            ErrorKind::Unavailable.because(format!("gave up after {timeout:?}: {cause}"))
        };
        if self.in_flight.tick(Instant::now(), why) {
            self.disconnect(&format!("it took longer than {timeout:?}"));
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

impl Connection {
    async fn next_event(&mut self) -> ConnectionEvent {
        match self {
            Connection::None => std::future::pending().await,
            Connection::Opening(opening) => ConnectionEvent::Opened(opening.await),
            Connection::Open(_, replies) => match poll_fn(|cx| replies.poll_next(cx)).await {
                Some(Ok(reply)) => ConnectionEvent::Answer(reply),
                Some(Err(status)) => ConnectionEvent::Broke(root_cause(&status)),
                None => ConnectionEvent::Broke("it ended the stream".to_owned()),
            },
        }
    }
}

/// Opens the stream. No batch is sent before this returns, so a failure leaves no outcome unknown.
async fn open(
    client: Client,
    wants_id: bool,
    pause: Option<Duration>,
) -> Result<(Connection, Option<i64>)> {
    if let Some(pause) = pause {
        tokio::time::sleep(pause).await;
    }
    let (transport, mut id) = (client.transport().another(), None);
    if wants_id {
        let reply =
            transport.first_call(transport.log().init_producer(v1::InitProducerRequest {})).await;
        id = Some(reply?.producer_id);
    }
    let (requests, call) = duplex::prepare();
    let replies = transport.first_call(call.begin(transport.channel(), PATH)).await?;
    Ok((Connection::Open(requests, Box::new(replies)), id))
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
