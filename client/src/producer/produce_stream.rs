//! One `ProduceStream` call.

use std::future::poll_fn;

use prost::encoding::{WireType, encode_key, encode_varint};
use tidelog_proto::v1;

use tonic::{Response, Status};

use crate::channel::Channel;
use crate::duplex::{self, Replies, Requests};

const PATH: &str = "/tidelog.v1.Log/ProduceStream";
/// The number of the field `ProduceRequest.batch`.
const BATCH_FIELD: u32 = 4;

pub(super) struct ProduceStream {
    /// Every queued request is a batch in the producer's buffer, whose limit therefore bounds this
    /// queue.
    requests: Requests,
    replies: Replies,
}

impl ProduceStream {
    pub async fn open(channel: Channel) -> Result<Response<ProduceStream>, Status> {
        let (requests, call) = duplex::prepare();
        Ok(call.begin(channel, PATH).await?.map(|replies| ProduceStream { requests, replies }))
    }

    /// The batch is the last field of its message, so it is handed to HTTP/2 without a copy.
    pub fn send(&self, mut request: v1::ProduceRequest) {
        let (batch, mut key_and_len) = (std::mem::take(&mut request.batch), Vec::new());
        encode_key(BATCH_FIELD, WireType::LengthDelimited, &mut key_and_len);
        encode_varint(batch.len() as u64, &mut key_and_len);
        self.requests.send_with(&request, &key_and_len, batch);
    }

    pub async fn reply(&mut self) -> Option<Result<v1::ProduceResponse, Status>> {
        poll_fn(|cx| self.replies.poll_next(cx)).await
    }
}
