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

pub(super) struct Link {
    /// The buffer's limit bounds these too.
    requests: Requests,
    replies: Replies,
}

impl Link {
    pub async fn open(channel: Channel) -> Result<Response<Link>, Status> {
        let (requests, call) = duplex::prepare();
        Ok(call.begin(channel, PATH).await?.map(|replies| Link { requests, replies }))
    }

    /// The batch goes last in its message, and so can be handed to HTTP/2 as it is.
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
