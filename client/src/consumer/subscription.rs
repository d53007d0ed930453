//! One `Subscribe` call, with its flow control.
//!
//! No task reads the call. The connection buffers what the broker pushes, up to the window, and a
//! reply is decoded only when its records are about to be read.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tidelog_proto::v1;

use super::options::ReadOptions;
use crate::call::call;
use crate::duplex::{self, Requests};
use crate::transport::{Effect, Transport};
use crate::{Client, Result};

const PATH: &str = "/tidelog.v1.Log/Subscribe";
/// The window holds at least this many replies, and is released to the broker in as many parts.
const WINDOW_PARTS: u64 = 4;
const MAX_REPLY_BYTES: u64 = 1 << 20;

/// Has the broker check a filter first, because an invalid one would end every subscription.
pub(crate) async fn check_filter(client: &Client, filter: &str) -> Result<()> {
    if filter.is_empty() {
        return Ok(());
    }
    let request = v1::CheckFilterRequest { filter: filter.into() };
    call!(client, Reads, log.check_filter(request)).await.map(drop)
}

pub(super) struct Subscription {
    /// Each request is caused by a reply or by a call of the application, which bounds this queue.
    requests: Requests,
    replies: BoxStream<'static, Result<v1::FetchResponse>>,
    release_at_bytes: u64,
    /// The cost of the replies that were handed out and are not released yet.
    held_bytes: u64,
}

impl Subscription {
    /// Subscribes to `follow` after `delay`. Changes can be asked for at once.
    pub fn open(
        transport: Arc<Transport>,
        follow: Vec<v1::Cursor>,
        options: &ReadOptions,
        window_bytes: u64,
        delay: Duration,
    ) -> Subscription {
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
        let replies = stream::once(async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            let mut replies =
                transport.first_call(call.begin(transport.dedicated_channel(), PATH)).await?;
            let replies = stream::poll_fn(move |cx| replies.poll_next(cx));
            let ended = Err(transport.disconnected("it ended the stream"));
            let replies = replies.map_err(move |status| transport.error(Effect::Reads, &status));
            Result::<_>::Ok(replies.chain(stream::iter([ended])))
        });
        let replies = replies.try_flatten().boxed();
        Subscription { requests, replies, release_at_bytes: part_bytes, held_bytes: 0 }
    }

    pub fn follow(&self, follow: Vec<v1::Cursor>) {
        if !follow.is_empty() {
            self.requests.send(&v1::SubscribeRequest { follow, ..Default::default() });
        }
    }

    /// Changes the filter, and restarts the partitions at `follow`, so that replies under the old
    /// filter are dropped.
    pub fn filter(&self, filter: &str, follow: Vec<v1::Cursor>) {
        self.requests.send(&v1::SubscribeRequest {
            filter: Some(filter.into()),
            follow,
            ..Default::default()
        });
    }

    pub fn unfollow(&self, cursor: v1::Cursor) {
        let cursor = v1::Cursor { from: None, tag: 0, ..cursor };
        self.requests.send(&v1::SubscribeRequest { unfollow: vec![cursor], ..Default::default() });
    }

    /// Returns the next reply, and counts the earlier ones as consumed. After an error, the
    /// subscription must be replaced.
    pub fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Result<v1::FetchResponse>> {
        if self.held_bytes >= self.release_at_bytes {
            let release_bytes = std::mem::take(&mut self.held_bytes);
            self.requests.send(&v1::SubscribeRequest { release_bytes, ..Default::default() });
            // Yield, because the connection may need this thread to send the release before the
            // window runs out.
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
