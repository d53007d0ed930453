//! One `Subscribe` call, with its flow control.
//!
//! There is no task behind it. The connection buffers what the broker pushes, the window bounds
//! that, and a reply is decoded by whoever is about to read its records.

use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tidelog_proto::v1;

use super::options::ReadOptions;
use crate::call::call;
use crate::duplex::{self, Requests};
use crate::transport::Effect;
use crate::{Client, Result};

const PATH: &str = "/tidelog.v1.Log/Subscribe";
/// The window holds at least this many replies, and is given back in as many parts.
const WINDOW_PARTS: u64 = 4;
const MAX_REPLY_BYTES: u64 = 1 << 20;

/// A wrong filter would end every call that it was sent on.
pub(crate) async fn check_filter(client: &Client, filter: &str) -> Result<()> {
    if filter.is_empty() {
        return Ok(());
    }
    let request = v1::CheckFilterRequest { filter: filter.into() };
    call!(client, Reads, log.check_filter(request)).await.map(drop)
}

pub(super) struct Link {
    /// Each request answers a reply or a call of the application, which bounds these.
    requests: Requests,
    replies: BoxStream<'static, Result<v1::FetchResponse>>,
    release_at_bytes: u64,
    /// The cost of the replies that were handed out and are not released yet.
    held_bytes: u64,
}

impl Link {
    /// Subscribes to `follow` after `delay`. Changes can be asked for at once.
    pub fn open(
        client: &Client,
        follow: Vec<v1::Cursor>,
        options: &ReadOptions,
        delay: Duration,
    ) -> Link {
        let window_bytes = options.prefetch_bytes;
        let part_bytes = window_bytes.div_ceil(WINDOW_PARTS);
        let first = v1::SubscribeRequest {
            follow,
            format: v1::Format::Batches.into(),
            max_bytes: part_bytes.min(MAX_REPLY_BYTES) as u32,
            window_bytes,
            isolation: v1::Isolation::from(options.isolation).into(),
            filter: Some(options.filter.clone()),
            ..Default::default()
        };
        let (requests, call) = duplex::prepare();
        requests.send(&first);
        let client = client.clone();
        let replies = stream::once(async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            let transport = client.transport();
            let mut replies =
                transport.first_call(call.begin(transport.dedicated_channel(), PATH)).await?;
            let replies = stream::poll_fn(move |cx| replies.poll_next(cx));
            let ended = Err(transport.disconnected("it ended the stream"));
            let replies =
                replies.map_err(move |status| client.transport().error(Effect::Reads, &status));
            Result::<_>::Ok(replies.chain(stream::iter([ended])))
        });
        let replies = replies.try_flatten().boxed();
        Link { requests, replies, release_at_bytes: part_bytes, held_bytes: 0 }
    }

    pub fn follow(&self, follow: impl IntoIterator<Item = v1::Cursor>) {
        let follow = Vec::from_iter(follow);
        if !follow.is_empty() {
            self.requests.send(&v1::SubscribeRequest { follow, ..Default::default() });
        }
    }

    /// The partitions go on from `follow`, which leaves no reply of the old filter wanted.
    pub fn filter(&self, filter: &str, follow: Vec<v1::Cursor>) {
        self.requests.send(&v1::SubscribeRequest {
            filter: Some(filter.into()),
            follow,
            ..Default::default()
        });
    }

    pub fn unfollow(&self, cursor: v1::Cursor) {
        self.requests.send(&v1::SubscribeRequest { unfollow: vec![cursor], ..Default::default() });
    }

    /// The next reply. Asking for it says that the earlier ones are done with. After an error, the
    /// link is of no more use.
    pub fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Result<v1::FetchResponse>> {
        if self.held_bytes >= self.release_at_bytes {
            let release_bytes = std::mem::take(&mut self.held_bytes);
            self.requests.send(&v1::SubscribeRequest { release_bytes, ..Default::default() });
            // The connection may need this very thread to send that before the window runs dry.
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.replies.poll_next_unpin(cx).map(|reply| {
            let reply = reply.expect("the last reply is an error")?;
            self.held_bytes += reply.cost_bytes;
            Ok(reply)
        })
    }
}
