//! Produce requests, one at a time and as a stream.
//!
//! A stream's requests are written in order without waiting for syncs, and only its replies wait.

mod order;
mod request;

use bytes::Buf;
use futures_util::FutureExt;
use tidelog_broker::access::{Access, Direction, Written};
use tidelog_broker::meters::{Listener, Work};
use tidelog_broker::stopping;
use tidelog_proto::to_status;
use tidelog_proto::v1::{ProduceRequest, ProduceResponse};
use tidelog_protocol::{Error, Result};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tonic::Status;

use super::Service;
use super::wire::{Inbound, Message, Outbound, decode};
use crate::net::{MemoryPermit, Packet, Peer, REQUEST_BYTES};
use order::Order;
use request::{acknowledge, admit_together};

/// Requests that have arrived together are written in one trip to a blocking thread.
const MAX_RUN_REQUESTS: usize = 256;
const MAX_RUN_BYTES: u64 = 512 << 10;
/// With this many replies unsent, a stream's requests are no longer read.
const MAX_UNANSWERED: usize = 4096;

/// A request's result, the memory that it keeps until it is answered, and when its write began.
type Outcome = (Result<Written>, MemoryPermit, Instant);

/// Requests that arrived together, and the stream's outcome if it ends after them.
type Run = (Vec<Message>, Option<Result<(), Status>>);

pub async fn unary(
    service: &Service,
    mut inbound: Inbound,
    outbound: &Outbound,
) -> Result<(), Status> {
    service.stop.run_until_cancelled(service.access.pace(Direction::Produce)).await;
    let (run, peer) = (vec![inbound.only().await?], &inbound.peer);
    let (mut outcomes, _, decoded) = write_run(service, peer, run, Order::default()).await;
    decoded?;
    let response = acknowledged(service, peer, outcomes.pop().expect("it was decoded")).await;
    outbound.send_message(&response.map_err(to_status)?);
    Ok(())
}

pub async fn stream(
    service: &Service,
    inbound: Inbound,
    outbound: &Outbound,
) -> Result<(), Status> {
    let (peer, (outcomes, unanswered)) = (inbound.peer.clone(), mpsc::channel(MAX_UNANSWERED));
    outbound.open();
    let answers = answer_all(service, &peer, unanswered, outbound);
    tokio::join!(write_all(service, inbound, outcomes), answers).0
}

async fn write_all(
    service: &Service,
    mut inbound: Inbound,
    outcomes: mpsc::Sender<Outcome>,
) -> Result<(), Status> {
    let (peer, mut order) = (inbound.peer.clone(), Order::default());
    loop {
        let paced = async {
            service.access.pace(Direction::Produce).await;
            receive_run(&mut inbound).await
        };
        let received = service.stop.run_until_cancelled(paced).await;
        let (run, end) = received.ok_or_else(|| to_status(stopping()))?;
        let (written, decoded);
        (written, order, decoded) = write_run(service, &peer, run, order).await;
        for outcome in written {
            // This cannot fail, because `answer_all` receives until the sender is dropped.
            let _ = outcomes.send(outcome).await;
        }
        decoded.and(order.check_size().map_err(to_status))?;
        if let Some(end) = end {
            return end;
        }
    }
}

/// Waits for a request, and adds those that have arrived with it.
async fn receive_run(inbound: &mut Inbound) -> Run {
    let (mut run, mut bytes, mut next) = (Vec::new(), 0, Some(inbound.next().await));
    while let Some(received) = next {
        let Ok(Some(message)) = received else { return (run, Some(received.map(drop))) };
        bytes += message.body.remaining() as u64 + message.decoded_bytes;
        run.push(message);
        let has_room = run.len() < MAX_RUN_REQUESTS && bytes < MAX_RUN_BYTES;
        next = has_room.then(|| inbound.next().now_or_never()).flatten();
    }
    (run, None)
}

/// Writes the requests up to the first that cannot be decoded.
async fn write_run(
    service: &Service,
    peer: &Peer,
    run: Vec<Message>,
    mut order: Order,
) -> (Vec<Outcome>, Order, Result<(), Status>) {
    let began = Instant::now();
    let held =
        (peer.acquire_decoded(run.iter().map(|it| it.decoded_bytes).sum()).await, peer.busy());
    let work = |access: Access| async move {
        let (_held, mut requests, mut permits) = (held, Vec::<ProduceRequest>::new(), Vec::new());
        let decoded = run.into_iter().try_for_each(|Message { body, permit, .. }| {
            permits.push(permit);
            decode(body).map(|request| requests.push(request))
        });
        admit_together(&access, &requests).await;
        let record_counts = Vec::from_iter(requests.iter().map(|it| it.records.len()));
        let written = order.write_all(&access, requests).await;
        let mut outcomes = Vec::with_capacity(written.len());
        for ((written, mut permit), records) in written.into_iter().zip(permits).zip(record_counts)
        {
            let reply_bytes = REQUEST_BYTES + (records * size_of::<u32>()) as u64;
            permit.resize(reply_bytes);
            outcomes.push((written, permit, began));
        }
        (outcomes, order, decoded)
    };
    service.access.run_async(work).await
}

async fn acknowledged(
    service: &Service,
    peer: &Peer,
    (written, _permit, began): Outcome,
) -> Result<ProduceResponse> {
    let _busy = peer.requests.busy();
    let response = acknowledge(written?).await;
    service.time(Listener::Grpc, Work::Produce, began);
    response
}

/// Replies that are ready together leave together.
async fn answer_all(
    service: &Service,
    peer: &Peer,
    mut unanswered: mpsc::Receiver<Outcome>,
    outbound: &Outbound,
) {
    let (mut outcomes, mut packet) = (Vec::new(), Packet::default());
    let flush = async |packet: &mut Packet| {
        if packet.len() > 0 {
            outbound.ready().await;
            outbound.send(std::mem::take(packet), outbound.memory.charge(0));
        }
    };
    while unanswered.recv_many(&mut outcomes, MAX_RUN_REQUESTS).await > 0 {
        for outcome in outcomes.drain(..) {
            let mut answer = std::pin::pin!(acknowledged(service, peer, outcome));
            let response = match answer.as_mut().now_or_never() {
                Some(response) => response,
                None => tokio::join!(answer, flush(&mut packet)).0,
            };
            let refusal =
                |error: Error| ProduceResponse { appended: Vec::new(), error: Some(error.into()) };
            packet.push_message(&response.unwrap_or_else(refusal), Packet::default());
        }
        flush(&mut packet).await;
    }
}
