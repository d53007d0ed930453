//! `Subscribe`: a stream of responses from many partitions.
//!
//! The client's requests change which partitions are followed, and release the window. The broker
//! reads only while both that window and HTTP/2's have room.

use prost::Message;
use tidelog_broker::access::Direction;
use tidelog_broker::filter::Filter;
use tidelog_broker::reader::{PartitionCursor, PartitionRead, Reader, Reply, Sent};
use tidelog_broker::{ReadFrom, stopping};
use tidelog_proto::to_status;
use tidelog_proto::v1::{self, FetchResponse, SubscribeRequest};
use tidelog_protocol::{Error, Isolation, Result};
use tokio::time::Instant;
use tonic::Status;

use super::Service;
use super::convert::decode_from;
use super::fetch::read_context;
use super::records::{Encoding, Response};
use super::wire::{Inbound, Outbound};
use crate::net::{MemoryPermit, Packet};

/// The most partitions that are read before the client's requests are looked at again.
const MAX_TURNS: usize = 64;

struct Subscription<'a> {
    service: &'a Service,
    outbound: &'a Outbound,
    /// The reader's cursors are keyed by topic name and partition.
    reader: Reader<(String, u32)>,
    encoding: Encoding,
    isolation: Isolation,
    /// How many more bytes the client will take, if it has set a window.
    window: Option<i64>,
}

pub async fn run(service: &Service, inbound: Inbound, outbound: &Outbound) -> Result<(), Status> {
    outbound.open();
    let outcome = service.stop.run_until_cancelled(serve(service, inbound, outbound)).await;
    outcome.unwrap_or_else(|| Err(to_status(stopping())))
}

async fn serve(service: &Service, mut inbound: Inbound, outbound: &Outbound) -> Result<(), Status> {
    let Some(first) = inbound.next().await? else { return Ok(()) };
    let (first, permits): (SubscribeRequest, _) = first.decode(&inbound.peer).await?;
    let mut this = Subscription {
        service,
        outbound,
        reader: Reader::new(read_context(service, outbound), Filter::default()),
        encoding: Encoding::new(first.format(), first.max_bytes, &Filter::default()),
        isolation: first.isolation().into(),
        window: i64::try_from(first.window_bytes).ok().filter(|bytes| *bytes > 0),
    };
    this.change(first, permits).await.map_err(to_status)?;
    let mut is_client_sending = true;
    while is_client_sending || !this.reader.is_empty() {
        let may_read = this.reader.has_queued() && this.window.is_none_or(|bytes| bytes > 0);
        let may_send = async {
            outbound.ready().await;
            service.access.pace(Direction::Fetch).await;
        };
        tokio::select! {
            biased;
            request = inbound.next(), if is_client_sending => match request? {
                Some(request) => {
                    let (request, permits) = request.decode(&inbound.peer).await?;
                    this.change(request, permits).await.map_err(to_status)?;
                }
                // The client can no longer release the window, so it no longer applies.
                None => (is_client_sending, this.window) = (false, None),
            },
            woken = this.reader.wait() => woken.map_err(to_status)?,
            () = may_send, if may_read => {
                let (responses, permit) = this.reader.read(this.responses(), Instant::now()).await;
                this.send(responses, permit);
            }
        }
    }
    Ok(())
}

impl Subscription<'_> {
    /// Applies one of the client's requests, and then releases the permits that paid for it.
    async fn change(
        &mut self,
        request: SubscribeRequest,
        _permits: [MemoryPermit; 2],
    ) -> Result<()> {
        if let Some(text) = &request.filter {
            self.reader.filter = Filter::parse(text)?;
            self.encoding.has_filter = !self.reader.filter.picks_all();
        }
        self.window = self.window.map(|bytes| bytes.saturating_add_unsigned(request.release_bytes));
        let named = request.unfollow.iter().chain(&request.follow);
        self.reader.unfollow(named.map(|cursor| (cursor.topic.clone(), cursor.partition)));
        for v1::Cursor { topic: name, partition, from, tag, topic_id } in request.follow {
            let topic = self.service.access.topic(&name, &topic_id);
            match topic.and_then(|topic| topic.check_partition(partition).map(|()| topic)) {
                Ok(topic) => {
                    let from = ReadFrom { isolation: self.isolation, ..decode_from(from) };
                    let cursor = PartitionCursor::new(topic, partition, from, tag);
                    self.reader.follow((name, partition), cursor);
                }
                Err(error) => {
                    self.outbound.ready().await;
                    let mut responses = self.responses();
                    responses.push(Response::failure(name, partition, error), tag);
                    self.send(responses, self.outbound.memory.charge(0));
                }
            }
        }
        Ok(())
    }

    fn responses(&self) -> Responses {
        let Subscription { encoding, window, .. } = *self;
        let max_cost = window.map_or(u64::MAX, |bytes| bytes.max(0) as u64).min(encoding.max_bytes);
        Responses { encoding, packet: Packet::default(), cost: 0, max_cost, turns: 0 }
    }

    fn send(&mut self, responses: Responses, permit: MemoryPermit) {
        self.window = self.window.map(|bytes| bytes.saturating_sub_unsigned(responses.cost));
        self.outbound.send(responses.packet, permit);
    }
}

/// The responses of one pass over the partitions, which are sent together.
struct Responses {
    encoding: Encoding,
    packet: Packet,
    /// How much of the window they use.
    cost: u64,
    max_cost: u64,
    turns: usize,
}

impl Responses {
    fn push(&mut self, Response { head, records }: Response, tag: u64) {
        let mut head = FetchResponse { tag, ..head };
        head.cost_bytes = (head.encoded_len() + records.len()) as u64;
        self.cost += head.cost_bytes;
        self.packet.push_message(&head, records);
    }
}

impl Reply for Responses {
    fn decodes(&self) -> bool {
        self.encoding.decodes()
    }

    fn max_bytes(&self, _: &PartitionCursor) -> Option<u64> {
        (self.cost < self.max_cost && self.turns < MAX_TURNS).then_some(self.encoding.max_bytes)
    }

    fn add(&mut self, read: &mut PartitionRead) -> Result<Sent> {
        self.turns += 1;
        let (response, sent) = self.encoding.encode(read)?;
        // A new cursor gets a response even without records, which tells where its position lies.
        if read.cursor.is_new || read.has_moved() {
            self.push(response, read.cursor.tag);
        }
        Ok(sent)
    }

    fn fail(&mut self, cursor: &PartitionCursor, error: Error) {
        self.turns += 1;
        let topic = cursor.topic.def.name().to_owned();
        self.push(Response::failure(topic, cursor.partition, error), cursor.tag);
    }

    fn is_ready(&self) -> bool {
        true
    }
}
