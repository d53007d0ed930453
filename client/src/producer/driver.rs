//! The task that moves batches from the buffer to the broker, and answers back.
//!
//! It connects when there is something to send, and never sends a batch twice. It outlives its
//! [`Producer`](crate::Producer) until the buffer is empty.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tidelog_proto::v1;
use tidelog_protocol::batch;
use tokio::sync::mpsc::UnboundedSender;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use super::Shared;
use super::buffer::QueueId;
use super::options::Options;
use super::queue::Departure;
use super::survival::Survival;
use crate::transport::root_cause;
use crate::{Acks, Compression, Delivered, ErrorKind, Offset, Result, Timestamp, offload};

/// How many batches are compressed at once.
const MAX_SEALING: usize = 8;
/// The pause after a failure to connect, during which records gather for the next attempt.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

/// A finished batch, as it goes on the wire.
struct Sealed {
    queue: QueueId,
    request: v1::ProduceRequest,
}

/// One `ProduceStream` call.
struct Link {
    /// The buffer's limit bounds this channel too.
    requests: UnboundedSender<v1::ProduceRequest>,
    replies: Streaming<v1::ProduceResponse>,
    unanswered: VecDeque<Sealed>,
}

pub(super) struct Driver {
    shared: Arc<Shared>,
    survival: Survival,
}

impl Driver {
    pub fn new(shared: Arc<Shared>) -> Driver {
        Driver { shared, survival: Survival::default() }
    }

    pub async fn run(mut self) {
        while !self.shared.is_finished() {
            if self.shared.buffer.lock().is_empty() {
                self.shared.work.notified().await;
                continue;
            }
            match self.connect().await {
                Ok(link) => self.serve(link).await,
                Err(error) => {
                    self.shared.settle(|buffer| buffer.fail_waiting(error));
                    tokio::time::sleep(RECONNECT_PAUSE).await;
                }
            }
        }
    }

    /// No batch is handed over until the broker has answered, so a failure here is a definite one.
    async fn connect(&self) -> Result<Link> {
        let transport = self.shared.client.transport();
        let (requests, outgoing) = tokio::sync::mpsc::unbounded_channel();
        let mut log = transport.dedicated_log();
        let call = log.produce_stream(UnboundedReceiverStream::new(outgoing));
        Ok(Link {
            requests,
            replies: transport.first_call(call).await?,
            unanswered: VecDeque::new(),
        })
    }

    /// Uses `link` until it breaks or the producer is finished.
    async fn serve(&mut self, mut link: Link) {
        let shared = Arc::clone(&self.shared);
        let mut sealing = FuturesOrdered::new();
        let cause = loop {
            if shared.is_finished() {
                return;
            }
            let next_ripe = {
                let mut buffer = shared.buffer.lock();
                let next_ripe = buffer.ripen(Instant::now());
                while sealing.len() < MAX_SEALING
                    && let Some((queue, departure)) = buffer.take()
                {
                    sealing.push_back(seal(queue, departure, shared.options));
                }
                next_ripe
            };
            tokio::select! {
                biased;
                reply = link.replies.message() => match reply {
                    Ok(Some(reply)) => match link.unanswered.pop_front() {
                        Some(batch) => self.answer(batch, reply).await,
                        None => break "it answered a request that was not made".to_owned(),
                    },
                    Ok(None) => break "it ended the stream".to_owned(),
                    Err(status) => break root_cause(&status),
                },
                Some(batch) = sealing.next() => {
                    // If the stream has gone, the replies are about to say why.
                    let _ = link.requests.send(batch.request.clone());
                    link.unanswered.push_back(batch);
                }
                () = shared.work.notified() => {}
                () = sleep_until(next_ripe) => {}
            }
        };

        let transport = shared.client.transport();
        let unsent: Vec<Sealed> = sealing.collect().await;
        shared.settle(|buffer| {
            for batch in link.unanswered {
                buffer.settle(batch.queue, Err(transport.outcome_unknown(&cause)));
            }
            for batch in unsent {
                buffer.settle(batch.queue, Err(transport.disconnected(&cause)));
            }
        });
    }

    async fn answer(&mut self, Sealed { queue, request }: Sealed, reply: v1::ProduceResponse) {
        let mut loss = Ok(());
        let result = match (reply.error, reply.appended.first()) {
            (Some(error), _) => Err(error.into()),
            (None, None) => Err(ErrorKind::Internal.because("the broker's reply has no offset")),
            (None, Some(appended)) => {
                loss = self.survival.check(&self.shared.client, queue, request, appended).await;
                Ok(Delivered {
                    partition: appended.partition,
                    offset: Offset(appended.base_offset),
                    append_time: Timestamp(appended.append_time),
                })
            }
        };
        self.shared.settle(|buffer| {
            buffer.settle(queue, result);
            if let Err(error) = loss {
                buffer.report(error);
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

async fn seal(queue: QueueId, departure: Departure, options: Options) -> Sealed {
    let Departure { topic, builder, resume } = departure;
    let is_slow = options.compression != Compression::None && builder.size() > offload::SMALL_BYTES;
    let finish = move || builder.finish(options.compression, batch::Producer::NONE);
    let acks = match options.acks {
        Acks::All => v1::Acks::All,
        Acks::None => v1::Acks::None,
    };
    let request = v1::ProduceRequest {
        topic: topic.name.clone(),
        partition: Some(queue.partition),
        records: Vec::new(),
        batch: if is_slow { offload::run(finish).await } else { finish() },
        acks: acks.into(),
        resume,
        topic_id: topic.id.clone(),
    };
    Sealed { queue, request }
}

async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}
