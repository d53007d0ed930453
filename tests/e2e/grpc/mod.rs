//! The gRPC API, through nothing but its generated stubs.

mod bad_input;
mod limits;
mod listener;
mod produce;
mod reading;
mod retention;
mod subscription;
mod transactions;
mod wire;

use bytes::Bytes;
use tidelog_proto::from_status;
use tidelog_proto::v1::admin_client::AdminClient;
use tidelog_proto::v1::log_client::LogClient;
use tidelog_proto::v1::position::At;
use tidelog_proto::v1::*;
use tidelog_protocol::batch::{Builder, Producer};
use tidelog_protocol::{Compression, ErrorKind, Timestamp};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Status, Streaming};

use crate::harness::{Broker, DEADLINE, eventually, eventually_async};

const TOPIC: &str = "t";

/// A broker with one topic, [`TOPIC`].
struct Api {
    broker: Broker,
    channel: Channel,
}

/// The encoded headers of a call, for tests that write HTTP/2 by hand: POST, http, and literals for
/// the path and the content type.
pub fn call_headers(path: &str) -> Vec<u8> {
    [&[0x83, 0x86, 0x04, path.len() as u8], path.as_bytes(), b"\x0f\x10\x10application/grpc"]
        .concat()
}

fn channel(broker: &Broker) -> Channel {
    Endpoint::from_shared(broker.url()).unwrap().timeout(DEADLINE).connect_lazy()
}

impl Api {
    async fn start(partitions: u32, settings: &[(&str, &str)]) -> Api {
        Api::on(Broker::start(), partitions, settings).await
    }

    async fn on(broker: Broker, partitions: u32, settings: &[(&str, &str)]) -> Api {
        let api = Api { channel: channel(&broker), broker };
        api.admin().create_topic(new_topic(TOPIC, partitions, settings)).await.unwrap();
        api
    }

    fn restart(&mut self) {
        self.broker.restart();
        self.channel = channel(&self.broker);
    }

    fn admin(&self) -> AdminClient<Channel> {
        AdminClient::new(self.channel.clone())
    }

    fn log(&self) -> LogClient<Channel> {
        LogClient::new(self.channel.clone())
    }

    /// Sends a request that goes to one partition.
    async fn produce(&self, request: ProduceRequest) -> Appended {
        self.log().produce(request).await.unwrap().into_inner().appended.remove(0)
    }

    async fn fetch(&self, request: FetchRequest) -> FetchResponse {
        self.log().fetch(request).await.unwrap().into_inner()
    }

    /// All that a partition holds.
    async fn records(&self, partition: u32) -> Vec<Record> {
        let mut records = Vec::new();
        let mut request = FetchRequest { from: None, ..read(partition, 0) };
        loop {
            let reply = self.fetch(request).await;
            records.extend(reply.records);
            if reply.next_offset == reply.end_offset {
                return records;
            }
            request = read(partition, reply.next_offset);
        }
    }

    async fn partitions(&self) -> Vec<PartitionState> {
        let request = DescribeTopicRequest { name: TOPIC.into() };
        self.admin().describe_topic(request).await.unwrap().into_inner().partitions
    }
}

fn new_topic(name: &str, partitions: u32, settings: &[(&str, &str)]) -> CreateTopicRequest {
    let settings = settings.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    let (name, partitions) = (name.into(), Some(partitions));
    CreateTopicRequest { name, partitions, settings, ..Default::default() }
}

fn record(value: &str) -> Record {
    Record { value: Some(value.to_owned().into()), ..Record::default() }
}

fn keyed(key: &str, value: &str) -> Record {
    Record { key: Some(key.to_owned().into()), ..record(value) }
}

/// A request that leaves the partitions to the broker.
fn routed(records: impl IntoIterator<Item = Record>) -> ProduceRequest {
    ProduceRequest { topic: TOPIC.into(), records: Vec::from_iter(records), ..Default::default() }
}

fn write(partition: u32, values: &[&str]) -> ProduceRequest {
    ProduceRequest { partition: Some(partition), ..routed(values.iter().copied().map(record)) }
}

fn write_batch(batch: impl Into<Bytes>) -> ProduceRequest {
    ProduceRequest { batch: batch.into(), ..write(0, &[]) }
}

fn batch(compression: Compression, values: &[&str]) -> Bytes {
    let mut builder = Builder::default();
    for value in values {
        builder.push(Timestamp(7), None, Some(value.as_bytes()), std::iter::empty());
    }
    builder.finish(compression, Producer::NONE)
}

fn position(at: At) -> Option<Position> {
    Some(Position { at: Some(at), epoch: 0 })
}

fn read(partition: u32, offset: u64) -> FetchRequest {
    let from = position(At::Offset(offset));
    FetchRequest { topic: TOPIC.into(), partition, from, ..Default::default() }
}

fn values(records: &[Record]) -> Vec<&str> {
    records.iter().map(|record| str::from_utf8(record.value()).unwrap()).collect()
}

/// The kind of the typed error with which a call failed.
#[track_caller]
fn refusal<T>(outcome: Result<T, Status>) -> ErrorKind {
    let status = outcome.map(drop).unwrap_err();
    from_status(&status).unwrap_or_else(|| panic!("no typed error in {status:?}")).kind()
}

async fn next<T>(stream: &mut Streaming<T>) -> T {
    let message = tokio::time::timeout(DEADLINE, stream.message()).await;
    message.expect("a reply arrives").unwrap().expect("the stream is open")
}

/// The sending side of a streaming call.
fn requests<T>() -> (mpsc::UnboundedSender<T>, UnboundedReceiverStream<T>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (sender, receiver.into())
}
