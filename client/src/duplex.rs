//! A gRPC call that streams both ways. Its messages are framed here, because the generated client
//! would copy each batch into a buffer of its own, both when sending and when receiving.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, Bytes};
use futures_util::StreamExt;
use http_body::{Body as _, Frame};
use http_body_util::StreamBody;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use tidelog_proto::framing::{Deframer, PREFIX_LEN};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::body::Body;
use tonic::{Code, Response, Status};
use tower::ServiceExt;

use crate::channel::Channel;
use crate::transport::MAX_REPLY_BYTES;

/// A field up to this size is copied, which is cheaper than giving it a frame of its own.
const COPIED_BYTES: usize = 16 << 10;

/// The sending half of a call. It accepts requests before the call has begun. The queue is
/// unbounded, so each user must limit how much it sends.
pub(crate) struct Requests(UnboundedSender<Bytes>);

/// A call that has not begun.
pub(crate) struct Call(UnboundedReceiver<Bytes>);

pub(crate) struct Replies {
    body: Body,
    arrived: Deframer,
}

pub(crate) fn prepare() -> (Requests, Call) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Requests(sender), Call(receiver))
}

impl Requests {
    pub fn send(&self, request: &impl Message) {
        self.send_with(request, &[], Bytes::new());
    }

    /// Sends `request` with `bytes` as its field number `field`. That field is put last, so that it
    /// is handed to HTTP/2 without a copy.
    pub fn send_with_field(&self, request: &impl Message, field: u32, bytes: Bytes) {
        let mut key_and_len = Vec::new();
        encode_key(field, WireType::LengthDelimited, &mut key_and_len);
        encode_varint(bytes.len() as u64, &mut key_and_len);
        self.send_with(request, &key_and_len, bytes);
    }

    fn send_with(&self, request: &impl Message, key_and_len: &[u8], mut bytes: Bytes) {
        let head_len = request.encoded_len() + key_and_len.len();
        let copied = bytes.split_to(if bytes.len() <= COPIED_BYTES { bytes.len() } else { 0 });
        let mut head = Vec::with_capacity(PREFIX_LEN + head_len + copied.len());
        head.put_u8(0);
        head.put_u32((head_len + copied.len() + bytes.len()) as u32);
        request.encode(&mut head).expect("a vector grows");
        head.extend_from_slice(key_and_len);
        head.extend_from_slice(&copied);
        for frame in [head.into(), bytes].into_iter().filter(|it| !it.is_empty()) {
            // If the call has ended, the replies are about to say why.
            let _ = self.0.send(frame);
        }
    }
}

impl Call {
    pub async fn begin(
        self,
        channel: Channel,
        path: &'static str,
    ) -> Result<Response<Replies>, Status> {
        let body =
            UnboundedReceiverStream::new(self.0).map(|it| Ok::<_, Infallible>(Frame::data(it)));
        let request = http::Request::post(path)
            .version(http::Version::HTTP_2)
            .header("te", "trailers")
            .header("content-type", "application/grpc")
            .body(Body::new(StreamBody::new(body)))
            .expect("the request is well formed");
        let response =
            channel.oneshot(request).await.map_err(|cause| Status::from_error(cause.into()))?;
        check(response.headers())?;
        if !response.status().is_success() {
            let why = format!("it answered with HTTP {}", response.status());
            return Err(Status::unavailable(why));
        }
        Ok(Response::new(Replies { body: response.into_body(), arrived: Deframer::default() }))
    }
}

impl Replies {
    /// Returns the next reply, or `None` at the end of the call.
    pub fn poll_next<T: Message + Default>(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<T, Status>>> {
        loop {
            if let Some(message) = self.arrived.next(check_prefix)? {
                let reply = T::decode(message).map_err(|it| Status::internal(it.to_string()));
                return Poll::Ready(Some(reply));
            }
            let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(cx)?) else {
                return Poll::Ready(None);
            };
            match frame.into_data() {
                Ok(piece) => self.arrived.push(piece),
                Err(last) => check(&last.into_trailers().unwrap_or_default())?,
            }
        }
    }
}

fn check(headers: &http::HeaderMap) -> Result<(), Status> {
    Status::from_header_map(headers).filter(|it| it.code() != Code::Ok).map_or(Ok(()), Err)
}

fn check_prefix(is_compressed: bool, len: u32) -> Result<(), Status> {
    match is_compressed || len as usize > MAX_REPLY_BYTES {
        true => Err(Status::internal(format!("a reply of {len} bytes is compressed or too large"))),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use tidelog_proto::v1;

    use super::*;

    #[test]
    fn a_request_and_its_last_field_arrive_as_one_message() {
        let ((requests, Call(mut frames)), mut arrived) = (prepare(), Deframer::default());
        for size in [1, COPIED_BYTES, COPIED_BYTES + 1] {
            let batch = Bytes::from(vec![7; size]);
            let request = v1::ProduceRequest { resume: true, ..Default::default() };
            requests.send_with_field(&request, 4, batch.clone());
            std::iter::from_fn(|| frames.try_recv().ok()).for_each(|frame| arrived.push(frame));
            let message = arrived.next(check_prefix).unwrap().unwrap();
            assert_eq!(Message::decode(message), Ok(v1::ProduceRequest { batch, ..request }));
            assert!(arrived.is_empty());
        }
    }
}
