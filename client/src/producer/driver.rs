//! The task that moves batches from the buffer through the outbox to the broker, and answers back.
//!
//! It connects when there is something to send, and again after a pause when that fails. It
//! outlives its [`Producer`](crate::Producer) until the buffer is empty.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tidelog_proto::v1;

use super::Shared;
use super::buffer::QueueId;
use super::lane::Parcel;
use super::link::Link;
use super::options::Options;
use super::outbox::Outbox;
use super::queue::Departure;
use super::survival::Survival;
use crate::backoff::Backoff;
use crate::transport::root_cause;
use crate::{
    Acks, Client, Compression, Delivered, Error, ErrorKind, Offset, Result, Retry, Timestamp,
    offload,
};

/// How many batches are compressed at once.
const MAX_PACKING: usize = 8;

enum Connection {
    /// There has been nothing to send since the last one ended.
    None,
    /// It brings a producer id too, if one is wanted.
    Opening(BoxFuture<'static, Result<(Link, Option<i64>)>>),
    Open(Box<Link>),
}

enum News {
    Opened(Box<Link>, Option<i64>),
    NotOpened(Error),
    Answer(v1::ProduceResponse),
    Broke(String),
}

pub(super) struct Driver {
    shared: Arc<Shared>,
    packing: FuturesOrdered<BoxFuture<'static, (QueueId, Parcel)>>,
    outbox: Outbox,
    connection: Connection,
    backoff: Backoff,
    /// Why the broker cannot be reached, until it has answered again.
    outage: Option<Error>,
    survival: Survival,
}

impl Driver {
    pub fn new(shared: Arc<Shared>) -> Driver {
        let Options { idempotent, is_transactional, delivery_timeout, .. } = shared.options;
        let outbox = match is_transactional {
            true => Outbox::transactional(delivery_timeout),
            false => Outbox::new(idempotent, delivery_timeout),
        };
        Driver {
            shared,
            packing: FuturesOrdered::new(),
            outbox,
            connection: Connection::None,
            backoff: Backoff::default(),
            outage: None,
            survival: Survival::default(),
        }
    }

    pub async fn run(mut self) {
        while !self.shared.is_finished() {
            let next_ripe = self.take_batches();
            self.send();
            let wake_at = next_ripe.into_iter().chain(self.outbox.next_tick()).min();
            tokio::select! {
                biased;
                news = self.connection.news() => self.hear(news).await,
                Some((queue, parcel)) = self.packing.next() => {
                    self.outbox.push(queue, parcel, Instant::now());
                }
                () = self.shared.work.notified() => {}
                () = sleep_until(wake_at) => {}
            }
            self.tick();
            self.settle();
        }
    }

    /// Starts packing the batches that may leave, and tells when the next will have lingered enough.
    fn take_batches(&mut self) -> Option<Instant> {
        let mut buffer = self.shared.buffer.lock();
        let next_ripe = buffer.ripen(Instant::now());
        while self.packing.len() < MAX_PACKING
            && let Some((queue, departure)) = buffer.take()
        {
            let (options, transaction) = (self.shared.options, buffer.transaction.clone());
            self.packing.push_back(pack(queue, departure, options, transaction).boxed());
        }
        next_ripe
    }

    fn send(&mut self) {
        if matches!(self.connection, Connection::Open(_))
            && self.outbox.wants_id()
            && !self.outbox.has_unanswered()
        {
            self.connection = Connection::None;
        }
        match &self.connection {
            Connection::Open(link) => {
                while let Some(request) = self.outbox.next_request() {
                    link.send(request);
                }
            }
            Connection::None if !self.shared.buffer.lock().is_empty() => {
                let pause = self.outage.as_ref().map(|_| self.backoff.next_delay());
                let opening = open(self.shared.client.clone(), self.outbox.wants_id(), pause);
                self.connection = Connection::Opening(opening.boxed());
            }
            _ => {}
        }
    }

    async fn hear(&mut self, news: News) {
        match news {
            News::Opened(link, id) => {
                id.into_iter().for_each(|id| self.outbox.identify(id));
                self.connection = Connection::Open(link);
            }
            News::NotOpened(error) => {
                if error.retry() == Retry::Never {
                    self.outbox.give_up(&error);
                }
                (self.connection, self.outage) = (Connection::None, Some(error));
            }
            News::Answer(reply) => self.answer(reply).await,
            News::Broke(cause) => self.disconnect(&cause),
        }
    }

    async fn answer(&mut self, reply: v1::ProduceResponse) {
        let Some((queue, request)) = self.outbox.next_to_be_answered() else {
            return self.disconnect("it answered a request that was not made");
        };
        (self.outage, self.backoff) = (None, Backoff::default());
        let mut answer = match (reply.error, reply.appended.into_iter().next()) {
            (Some(error), _) => Err(Error::from(error)),
            (None, None) => Err(ErrorKind::Internal.because("the broker's reply has no offset")),
            (None, Some(appended)) => Ok(appended),
        };
        if let Err(loss) = self.survival.check(&self.shared.client, queue, request, &answer).await {
            if self.shared.options.stop_on_failure && loss.kind() == ErrorKind::RecordsLost {
                // Sending the batch again would leave a hole before it.
                answer = answer.map_err(|_| loss.clone());
            }
            self.shared.settle(|buffer| buffer.report(loss));
        }
        self.outbox.answer(answer, Instant::now());
    }

    fn disconnect(&mut self, cause: &str) {
        let transport = self.shared.client.transport();
        self.outbox.disconnect(&transport.outcome_unknown(cause), Instant::now());
        (self.connection, self.outage) = (Connection::None, Some(transport.disconnected(cause)));
    }

    fn tick(&mut self) {
        let timeout = self.shared.options.delivery_timeout;
        let why = || {
            let cause =
                self.outage.as_ref().map_or("the broker did not answer".into(), Error::to_string);
            ErrorKind::Unavailable.because(format!("gave up after {timeout:?}: {cause}"))
        };
        if self.outbox.tick(Instant::now(), why) {
            self.disconnect(&format!("it took longer than {timeout:?}"));
        }
    }

    fn settle(&mut self) {
        if self.outbox.settled.is_empty() {
            return;
        }
        let delivered = |appended: v1::Appended| Delivered {
            partition: appended.partition,
            offset: Offset(appended.base_offset),
            append_time: Timestamp(appended.append_time),
        };
        self.shared.settle(|buffer| {
            for (queue, result) in self.outbox.settled.drain(..) {
                buffer.settle(queue, result.map(delivered));
            }
        });
    }
}

impl Drop for Driver {
    /// A runtime that shuts down drops its tasks, and whoever waits elsewhere must not hang.
    fn drop(&mut self) {
        self.shared.settle(|buffer| buffer.abandon());
    }
}

impl Connection {
    async fn news(&mut self) -> News {
        match self {
            Connection::None => std::future::pending().await,
            Connection::Opening(opening) => match opening.await {
                Ok((link, id)) => News::Opened(Box::new(link), id),
                Err(error) => News::NotOpened(error),
            },
            Connection::Open(link) => match link.reply().await.transpose() {
                Ok(Some(reply)) => News::Answer(reply),
                Ok(None) => News::Broke("it ended the stream".to_owned()),
                Err(status) => News::Broke(root_cause(&status)),
            },
        }
    }
}

/// No batch is handed over until the broker has answered, so a failure here leaves none in doubt.
async fn open(
    client: Client,
    wants_id: bool,
    pause: Option<Duration>,
) -> Result<(Link, Option<i64>)> {
    if let Some(pause) = pause {
        tokio::time::sleep(pause).await;
    }
    let (transport, mut id) = (client.transport().another(), None);
    if wants_id {
        let reply =
            transport.first_call(transport.log().init_producer(v1::InitProducerRequest {})).await;
        id = Some(reply?.producer_id);
    }
    Ok((transport.first_call(Link::open(transport.channel())).await?, id))
}

async fn pack(
    queue: QueueId,
    departure: Departure,
    options: Options,
    transaction: Option<v1::Transaction>,
) -> (QueueId, Parcel) {
    let Departure { topic, builder, resume, likely } = departure;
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
    (queue, Parcel { request, batch: if is_slow { offload::run(pack).await } else { pack() } })
}

async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}
