//! Produce requests, one at a time and as a stream.
//!
//! A stream's requests are written in order without waiting for syncs, and only its replies wait.

mod order;
mod request;

use std::pin::Pin;

use futures_util::future::maybe_done;
use futures_util::stream::Peekable;
use futures_util::{FutureExt, Stream, StreamExt};
use prost::Message;
use tidelog_proto::to_status;
use tidelog_proto::v1::{ProduceRequest, ProduceResponse};
use tidelog_protocol::Result;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::Service;
use crate::broker::{Broker, stopping};
use order::Order;
use request::{Written, admit_together, write};

/// Requests that have arrived together are written in one trip to a blocking thread.
const MAX_RUN_REQUESTS: usize = 256;
const MAX_RUN_BYTES: usize = 512 << 10;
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
    let mut receive = async || {
        tokio::select! {
            biased;
            () = service.stop.cancelled() => Err(to_status(stopping())),
            () = outcomes.closed() => Ok(Vec::new()),
            run = receive_run(requests.as_mut()) => run,
        }
    };
    let (mut order, mut run) = (Order::default(), receive().await?);
    while !run.is_empty() {
        // The next run is received and decoded while this one is written.
        let mut receiving = std::pin::pin!(maybe_done(receive()));
        let mut writing = std::pin::pin!(write_run(&service, run, order, outcomes));
        order = tokio::select! {
            biased;
            order = &mut writing => order,
            () = &mut receiving => writing.await,
        };
        order.check_size().map_err(to_status)?;
        receiving.as_mut().await;
        run = receiving.take_output().expect("it has been awaited")?;
    }
    Ok(())
}

/// Waits for a request, and adds those that have arrived with it. Empty at the end of the stream.
async fn receive_run(
    mut requests: Pin<&mut Peekable<Streaming<ProduceRequest>>>,
) -> Result<Vec<ProduceRequest>, Status> {
    let mut run = Vec::from_iter(requests.next().await.transpose()?);
    let mut bytes = size_of_run(&run);
    while run.len() < MAX_RUN_REQUESTS && bytes < MAX_RUN_BYTES {
        let ready = requests.as_mut().next_if(Result::is_ok).now_or_never();
        let Some(Some(Ok(request))) = ready else { break };
        bytes += request.encoded_len();
        run.push(request);
    }
    Ok(run)
}

fn size_of_run(run: &[ProduceRequest]) -> usize {
    run.iter().map(Message::encoded_len).sum()
}

async fn write_run(
    service: &Service,
    run: Vec<ProduceRequest>,
    mut order: Order,
    outcomes: &mpsc::Sender<Outcome>,
) -> Order {
    let share = service.requests.take(size_of_run(&run) as u64).await;
    let write_in_order = move |broker: &Broker| {
        admit_together(broker, &run);
        let in_order = |request| order.keep(request, |request| write(broker, request));
        (run.into_iter().map(in_order).collect::<Vec<_>>(), order)
    };
    let (written, order) = service.broker.run(write_in_order).await;
    drop(share);
    for outcome in written {
        // If this fails, the client has gone, and nothing more is received.
        let _ = outcomes.send(Ok(outcome)).await;
    }
    order
}
