//! Clients that misbehave as no library would, and so speak each wire for themselves.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use bytes::{BufMut, Bytes};
use h2::client::{Connection, ResponseFuture};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{ApiKey, FetchRequest, RequestHeader, TopicName};
use kafka_protocol::protocol::Encodable;
use prost::Message;
use tidelog_proto::v1;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::FILLER;

/// Small, so that it is the broker and not the kernel that has to hold what is in flight.
const SOCKET_BUFFER_BYTES: u32 = 32 << 10;
const WINDOW_BYTES: u32 = 1 << 30;
const FETCH_BYTES: i32 = 16 << 20;
const PIPELINED_FETCHES: usize = 8;
/// With an empty client id.
const KAFKA_HEADER_BYTES: u32 = 10;

pub async fn connect(address: SocketAddr) -> Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    Ok(socket.connect(address).await?)
}

/// Announces a Produce request of `bytes`, sends half of it, and waits to be closed.
pub async fn half_kafka_request(mut socket: TcpStream, bytes: u32) -> Result<()> {
    socket.write_all(&kafka_head(ApiKey::Produce, 7, bytes)?).await?;
    for piece in filler(bytes / 2) {
        socket.write_all(&piece).await?;
    }
    socket.read_u8().await?;
    Ok(())
}

/// The same on gRPC. It answers pings, and so does not pass for dead.
pub async fn half_grpc_request(socket: TcpStream, bytes: u32) -> Result<()> {
    let mut call = Call::open(socket, "Produce", bytes).await?;
    for piece in filler(bytes / 2) {
        call.body.send_data(piece, false)?;
    }
    drive(&mut call.connection, &mut call.response).await??;
    Ok(())
}

/// Keeps a connection open, and never reads from it again.
pub type Stuck = Box<dyn Send>;

/// Asks for all of `topic` several times over, and reads only until records begin to come.
pub async fn stuck_kafka_consumer(mut socket: TcpStream, topic: &'static str) -> Result<Stuck> {
    let partition = FetchPartition::default().with_partition_max_bytes(FETCH_BYTES);
    let topic = FetchTopic::default().with_topic(TopicName(topic.into()));
    let fetch = FetchRequest::default().with_topics(vec![topic.with_partitions(vec![partition])]);
    let mut body = Vec::new();
    fetch.with_max_bytes(FETCH_BYTES).encode(&mut body, 4)?;
    let head = kafka_head(ApiKey::Fetch, 4, KAFKA_HEADER_BYTES + body.len() as u32)?;
    socket.write_all(&[head, body].concat().repeat(PIPELINED_FETCHES)).await?;
    ensure!(socket.read_u32().await? as usize > FILLER.len(), "the reply has no records");
    Ok(Box::new(socket))
}

/// Subscribes to `topic` with windows that hold all of it, and does the same.
pub async fn stuck_grpc_consumer(socket: TcpStream, topic: &'static str) -> Result<Stuck> {
    let request = v1::SubscribeRequest {
        follow: vec![v1::Cursor { topic: topic.to_owned(), ..Default::default() }],
        format: v1::Format::Batches.into(),
        ..Default::default()
    };
    let mut call = Call::open(socket, "Subscribe", request.encoded_len() as u32).await?;
    call.body.send_data(request.encode_to_vec().into(), false)?;
    let mut reply = drive(&mut call.connection, &mut call.response).await??.into_body();
    let mut bytes = 0;
    while bytes < SOCKET_BUFFER_BYTES as usize {
        bytes += drive(&mut call.connection, reply.data()).await?.context("the call ended")??.len();
    }
    Ok(Box::new((call, reply)))
}

/// The length and the header of a request that has `bytes`, counting that header.
fn kafka_head(api: ApiKey, version: i16, bytes: u32) -> Result<Vec<u8>> {
    let mut head = bytes.to_be_bytes().to_vec();
    let header = RequestHeader::default().with_request_api_key(api as i16);
    header.with_request_api_version(version).encode(&mut head, 1)?;
    Ok(head)
}

fn filler(bytes: u32) -> impl Iterator<Item = Bytes> {
    let left = (1..=bytes as usize).rev().step_by(FILLER.len());
    left.map(|left| Bytes::from_static(&FILLER[..left.min(FILLER.len())]))
}

/// A gRPC call whose socket is read and written only during [`drive`].
struct Call {
    connection: Connection<TcpStream>,
    body: h2::SendStream<Bytes>,
    response: ResponseFuture,
}

impl Call {
    /// Calls a method of `Log`, and announces a message of `bytes`.
    async fn open(socket: TcpStream, method: &str, bytes: u32) -> Result<Call> {
        let uri = format!("http://{}/tidelog.v1.Log/{method}", socket.peer_addr()?);
        let request = http::Request::post(uri).header("content-type", "application/grpc");
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
        let (mut sender, connection) = builder.handshake(socket).await?;
        let (response, mut body) = sender.send_request(request.body(())?, false)?;
        let mut prefix = vec![0];
        prefix.put_u32(bytes);
        body.send_data(prefix.into(), false)?;
        Ok(Call { connection, body, response })
    }
}

/// Serves `connection` until `awaited` is ready.
async fn drive<F: Future>(connection: &mut Connection<TcpStream>, awaited: F) -> Result<F::Output> {
    tokio::select! {
        output = awaited => Ok(output),
        _ = connection => bail!("the connection was closed"),
    }
}
