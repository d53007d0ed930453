//! Reading one partition into a reply, as stored batches or as plain records.

use std::sync::Arc;
use std::time::Duration;

use tidelog_proto::to_status;
use tidelog_proto::v1::{self, FetchRequest, FetchResponse, Format};

use tidelog_protocol::{Offset, Position, Result};
use tokio::time::{Instant, sleep_until};
use tonic::Status;

use super::Service;
use super::records::Load;
use super::wire::{Inbound, Outbound};
use crate::net::{Packet, Purse};
use tidelog_broker::access::{Access, Direction};
use tidelog_broker::filter::Filter;
use tidelog_broker::{FetchBudget, Fetched, Start, Topic};
use tidelog_storage::log::Compacted;

const DEFAULT_BYTES: u32 = 1 << 20;
const MAX_BYTES: u32 = 16 << 20;
const MAX_WAIT: Duration = Duration::from_secs(300);

/// A reply, whose records or batches are encoded already.
#[derive(Default)]
pub struct Page {
    pub head: FetchResponse,
    pub records: Packet,
}

/// The form and size of replies, and which records they have.
#[derive(Clone)]
pub struct Shape {
    format: Format,
    pub max_bytes: u64,
    pub filter: Filter,
}

impl Shape {
    pub fn new(format: Format, max_bytes: u32) -> Shape {
        let max_bytes = if max_bytes == 0 { DEFAULT_BYTES } else { max_bytes.min(MAX_BYTES) };
        Shape { format, max_bytes: max_bytes.into(), filter: Filter::default() }
    }

    fn room<'a>(&self, purse: &'a mut Purse) -> FetchBudget<'a> {
        FetchBudget { max_bytes: self.max_bytes, may_use: Box::new(|bytes| purse.spend(bytes)) }
    }
}

/// A reader's place in one partition.
#[derive(Clone)]
pub struct Cursor {
    pub topic: Arc<Topic>,
    pub partition: u32,
    pub from: Start,
}

impl Cursor {
    /// Reads what is there now, and moves past it.
    pub fn read(&mut self, broker: &Access, shape: &Shape, purse: &mut Purse) -> Result<Page> {
        let fetched =
            broker.read(&self.topic)?.fetch(self.partition, self.from, shape.room(purse))?;
        self.pass(&fetched, broker, shape, purse)
    }

    /// The same without blocking, if that can be done. Records that are looked at may have to be decompressed.
    pub fn read_from_memory(
        &mut self,
        broker: &Access,
        shape: &Shape,
        purse: &mut Purse,
    ) -> Option<Result<Page>> {
        let room = (shape.format == Format::Batches && shape.filter.picks_all())
            .then(|| shape.room(purse))?;
        let fetched = broker.fetch_from_memory(&self.topic, self.partition, self.from, room)?;
        Some(self.pass(&fetched, broker, shape, purse))
    }

    fn pass(
        &mut self,
        fetched: &Fetched,
        broker: &Access,
        shape: &Shape,
        purse: &mut Purse,
    ) -> Result<Page> {
        let filter = (&shape.filter, self.topic.def.name());
        let Load { packet, records, next, filter_report, .. } =
            Load::of(broker, fetched, shape.format, filter, shape.max_bytes, purse)?;
        broker.note_sent(&self.topic, records, packet.len() as u64);
        if !shape.filter.picks_all() {
            broker.note_sifted(fetched.bytes_before(next), packet.len() as u64);
        }
        self.from = Start { position: Position::Offset(next), epoch: fetched.epoch, ..self.from };
        let head = FetchResponse {
            topic: self.topic.def.name().to_owned(),
            partition: self.partition,
            from_offset: fetched.from.0,
            next_offset: next.0,
            epoch: fetched.epoch,
            end_offset: fetched.end.0,
            filter_report,
            compaction: encode_compaction(fetched.compacted),
            ..FetchResponse::default()
        };
        Ok(Page { head, records: packet })
    }

    /// Ends when there is more to read after `last`, which this cursor returned.
    pub fn readable_after(&self, last: &FetchResponse) -> impl Future<Output = ()> + use<> {
        let readable = self.topic.readable_past(
            self.partition,
            Offset(last.next_offset),
            last.epoch,
            self.from.isolation,
        );
        readable.expect("the partition has been read")
    }
}

fn encode_compaction(compacted: Compacted) -> Option<v1::Compaction> {
    (compacted != Compacted::default()).then_some(v1::Compaction {
        compacted_to: compacted.cleaned_to.0,
        tombstones_purged_to: compacted.purged_to.0,
        tombstones_purged_at: compacted.purged_at.0,
    })
}

pub fn decode_from(position: Option<v1::Position>) -> Start {
    let position = position.unwrap_or_default();
    Start { epoch: position.epoch, position: position.into(), ..Start::default() }
}

pub async fn long_poll(
    service: &Service,
    mut inbound: Inbound,
    outbound: &Outbound,
) -> Result<(), Status> {
    let (request, _permits): (FetchRequest, _) =
        inbound.only().await?.decode(&inbound.peer).await?;
    let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.into()).min(MAX_WAIT);

    let topic = service.broker.topic(&request.topic, &request.topic_id).map_err(to_status)?;
    let filter = Filter::parse(&request.filter).map_err(to_status)?;
    let shape = Shape { filter, ..Shape::new(request.format(), request.max_bytes) };
    let from = Start { isolation: request.isolation().into(), ..decode_from(request.from) };
    let mut cursor = Cursor { topic, partition: request.partition, from };
    let mut lacked = 0;
    let (page, permit) = loop {
        let rights_changed = service.broker.rights_changed();
        service.stop.run_until_cancelled(service.broker.pace(Direction::Fetch)).await;
        let mut purse = Purse::open(&outbound.memory, lacked).await;
        let page;
        let shape = shape.clone();
        (page, cursor, purse) = service
            .broker
            .run(move |it| (cursor.read(it, &shape, &mut purse), cursor, purse))
            .await;
        lacked = purse.lacked();
        let (page, permit) = (page.map_err(to_status)?, purse.into_share());
        if page.head.next_offset > page.head.from_offset {
            break (page, permit);
        }
        if lacked == 0 {
            tokio::select! {
                biased;
                () = cursor.readable_after(&page.head) => {}
                () = rights_changed => {}
                () = sleep_until(deadline) => break (page, permit),
                () = service.stop.cancelled() => break (page, permit),
            }
        }
    };
    let mut packet = Packet::default();
    packet.push_message(&page.head, page.records);
    outbound.send(packet, permit);
    Ok(())
}
