//! Produce requests, one at a time and as a stream.
//!
//! A stream's requests are written in order without waiting for syncs, and only its replies wait.

mod order;
mod request;

use futures_util::{FutureExt, Stream, StreamExt};
use prost::Message;
use tidelog_proto::to_status;
use tidelog_proto::v1::{ProduceRequest, ProduceResponse};
use tidelog_protocol::Result;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::Service;
use crate::broker::stopping;
use order::Order;
use request::{Written, write};

/// Requests that have arrived together are written in one trip to a blocking thread.
const MAX_RUN_REQUESTS: usize = 256;
const MAX_RUN_BYTES: usize = 4 << 20;
/// With this many replies unsent, a stream's requests are no longer read.
const MAX_UNANSWERED: usize = 4096;

pub async fn unary(service: &Service, request: ProduceRequest) -> Result<ProduceResponse> {
    let share = service.requests.take(request.encoded_len() as u64).await;
    let written = service.broker.run(move |broker| write(broker, request)).await;
    drop(share);
    written?.acknowledged().await
}

pub fn stream(
    service: Service,
    requests: Streaming<ProduceRequest>,
) -> impl Stream<Item = Result<ProduceResponse, Status>> {
    let (outcomes, unanswered) = mpsc::channel(MAX_UNANSWERED);
    tokio::spawn(async move {
        if let Err(status) = write_all(service, requests, &outcomes).await {
            // If this fails, the client has gone.
            let _ = outcomes.send(Err(status)).await;
        }
    });
    ReceiverStream::new(unanswered).then(async |outcome: Outcome| {
        let response = match outcome? {
            Ok(written) => written.acknowledged().await,
            Err(error) => Err(error),
        };
        Ok(response.unwrap_or_else(|error| ProduceResponse {
            appended: Vec::new(),
            error: Some(error.into()),
        }))
    })
}

/// What became of a request, or why the stream ends.
type Outcome = Result<Result<Written>, Status>;

async fn write_all(
    service: Service,
    requests: Streaming<ProduceRequest>,
    outcomes: &mpsc::Sender<Outcome>,
) -> Result<(), Status> {
    let mut requests = std::pin::pin!(requests.peekable());
    let mut order = Order::default();
    loop {
        let first = tokio::select! {
            biased;
            () = service.stop.cancelled() => return Err(to_status(stopping())),
            () = outcomes.closed() => return Ok(()),
            request = requests.next() => match request {
                Some(request) => request?,
                None => return Ok(()),
            },
        };
        let (mut bytes, mut run) = (first.encoded_len(), vec![first]);
        while run.len() < MAX_RUN_REQUESTS && bytes < MAX_RUN_BYTES {
            let ready = requests.as_mut().next_if(Result::is_ok).now_or_never();
            let Some(Some(Ok(request))) = ready else { break };
            bytes += request.encoded_len();
            run.push(request);
        }

        let share = service.requests.take(bytes as u64).await;
        let written: Vec<_>;
        (order, written) = service
            .broker
            .run(move |broker| {
                let in_order = |request| order.keep(request, |request| write(broker, request));
                let written = run.into_iter().map(in_order).collect();
                (order, written)
            })
            .await;
        drop(share);
        for outcome in written {
            if outcomes.send(Ok(outcome)).await.is_err() {
                return Ok(());
            }
        }
        order.check_size().map_err(to_status)?;
    }
}
