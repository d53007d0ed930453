//! The bytes on a connection between two nodes. The node that has connected sends requests, and the other
//! answers them in any order.
//!
//! ```text
//! length u32  id u64  envelope's length u16  envelope  body
//! ```
//!
//! Numbers are big-endian, and the envelope and the body are MessagePack. A reply has its request's id and
//! no envelope. Each side sends an empty frame when it has nothing else, so silence means a broken path.

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tidelog_broker::cluster::{Lane, NodeId};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};
use uuid::Uuid;

/// This is above the largest batch that any setting allows.
const MAX_FRAME_BYTES: usize = 3 << 29;
const BUFFER_BYTES: usize = 64 << 10;
const KEEP_ALIVE: Duration = Duration::from_secs(1);
/// A connection on which nothing arrives for this long is closed.
const SILENCE: Duration = Duration::from_secs(5);
/// How many frames may wait to be sent on one connection.
pub const MAX_QUEUED: usize = 16_384;

/// Says whom a request is for, so that a node never takes what was meant for another at its address.
#[derive(Serialize, Deserialize)]
pub struct Envelope {
    /// The cluster and the node. A node that is looking for its cluster knows neither.
    pub to: Option<(Uuid, NodeId)>,
    pub lane: Lane,
    pub name: String,
    pub version: u64,
}

pub struct Frame {
    pub id: u64,
    pub envelope: Bytes,
    pub body: Bytes,
}

pub struct FrameReader<R>(FramedRead<R, LengthDelimitedCodec>);

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub fn new(reader: R) -> FrameReader<R> {
        let codec = LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_codec();
        FrameReader(FramedRead::with_capacity(reader, codec, BUFFER_BYTES))
    }

    pub async fn next(&mut self) -> io::Result<Frame> {
        loop {
            let arrived = self.0.read_buffer().len();
            let mut frame = match timeout(SILENCE, self.0.next()).await {
                Ok(frame) => frame.ok_or(io::ErrorKind::UnexpectedEof)??.freeze(),
                // A large frame may take long, as long as it keeps coming.
                Err(_) if self.0.read_buffer().len() > arrived => continue,
                Err(elapsed) => return Err(elapsed.into()),
            };
            if !frame.is_empty() {
                let (id, len) = (frame.try_get_u64()?, usize::from(frame.try_get_u16()?));
                if len > frame.len() {
                    return Err(io::ErrorKind::InvalidData.into());
                }
                return Ok(Frame { id, envelope: frame.split_to(len), body: frame });
            }
        }
    }
}

/// Sends `first`, and then what `into_frame` makes of each item in `queue`. Frames that are ready together
/// leave together.
pub async fn write_frames<T>(
    writer: impl AsyncWrite + Unpin,
    mut first: Option<T>,
    queue: &mut mpsc::Receiver<T>,
    mut into_frame: impl FnMut(T) -> Frame,
) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, writer);
    loop {
        while let Some(item) = first.take().or_else(|| queue.try_recv().ok()) {
            let Frame { id, envelope, body } = into_frame(item);
            let mut head = Vec::with_capacity(14 + envelope.len());
            head.put_u32((10 + envelope.len() + body.len()) as u32);
            head.put_u64(id);
            head.put_u16(envelope.len() as u16);
            head.put_slice(&envelope);
            writer.write_all(&head).await?;
            writer.write_all(&body).await?;
        }
        writer.flush().await?;
        match timeout(KEEP_ALIVE, queue.recv()).await {
            Ok(Some(item)) => first = Some(item),
            Ok(None) => return Ok(()),
            Err(_) => writer.write_u32(0).await?,
        }
    }
}
