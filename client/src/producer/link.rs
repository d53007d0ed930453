//! One `ProduceStream` call.
//!
//! Its requests are framed here, because the generated client would copy each batch into a buffer
//! of its own. A batch goes last in its message, and so can be handed to HTTP/2 as it is.

use std::convert::Infallible;

use bytes::{BufMut, Bytes};
use futures_util::StreamExt;
use http_body::Frame;
use http_body_util::StreamBody;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use tidelog_proto::v1;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::body::Body;
use tonic::codec::Codec;
use tonic::transport::Channel;
use tonic::{Code, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::ServiceExt;

const PATH: &str = "/tidelog.v1.Log/ProduceStream";
/// The number of the field `ProduceRequest.batch`.
const BATCH_FIELD: u32 = 4;
/// A gRPC message begins with a byte that says whether it is compressed, and its length.
const PREFIX_LEN: usize = 5;
/// Copying a batch this small costs less than a frame of its own.
const COPIED_BYTES: usize = 16 << 10;

pub(super) struct Link {
    /// The buffer's limit bounds this channel too.
    frames: UnboundedSender<Bytes>,
    pub replies: Streaming<v1::ProduceResponse>,
}

impl Link {
    pub async fn open(channel: Channel) -> Result<Response<Link>, Status> {
        let (frames, outgoing) = mpsc::unbounded_channel();
        let body =
            UnboundedReceiverStream::new(outgoing).map(|it| Ok::<_, Infallible>(Frame::data(it)));
        let request = http::Request::post(PATH)
            .version(http::Version::HTTP_2)
            .header("te", "trailers")
            .header("content-type", "application/grpc")
            .body(Body::new(StreamBody::new(body)))
            .expect("the request is well formed");
        let response =
            channel.oneshot(request).await.map_err(|cause| Status::from_error(cause.into()))?;
        if let Some(refusal) =
            Status::from_header_map(response.headers()).filter(|it| it.code() != Code::Ok)
        {
            return Err(refusal);
        }
        let (status, decoder) =
            (response.status(), ProstCodec::<(), v1::ProduceResponse>::new().decoder());
        let replies = Streaming::new_response(decoder, response.into_body(), status, None, None);
        Ok(Response::new(Link { frames, replies }))
    }

    pub fn send(&self, request: v1::ProduceRequest) {
        for frame in encode(request) {
            // If the stream has gone, the replies are about to say why.
            let _ = self.frames.send(frame);
        }
    }
}

fn encode(mut request: v1::ProduceRequest) -> impl Iterator<Item = Bytes> {
    let batch = std::mem::take(&mut request.batch);
    let mut head = vec![0; PREFIX_LEN];
    request.encode(&mut head).expect("a vector grows");
    encode_key(BATCH_FIELD, WireType::LengthDelimited, &mut head);
    encode_varint(batch.len() as u64, &mut head);
    let len = head.len() - PREFIX_LEN + batch.len();
    (&mut head[1..]).put_u32(len as u32);
    let is_small = batch.len() <= COPIED_BYTES;
    if is_small {
        head.extend_from_slice(&batch);
    }
    std::iter::once(head.into()).chain((!is_small).then_some(batch))
}

#[cfg(test)]
mod tests {
    use bytes::Buf;

    use super::*;

    #[test]
    fn frames_decode_to_the_request() {
        for size in [1, COPIED_BYTES, COPIED_BYTES + 1] {
            let (topic, batch) = ("orders".to_owned(), vec![7; size].into());
            let request = v1::ProduceRequest { topic, batch, resume: true, ..Default::default() };
            let bytes = encode(request.clone()).collect::<Vec<_>>().concat();
            let mut message = &bytes[..];
            assert_eq!(
                (message.get_u8(), message.get_u32() as usize),
                (0, bytes.len() - PREFIX_LEN)
            );
            assert_eq!(v1::ProduceRequest::decode(message).unwrap(), request);
        }
    }
}
