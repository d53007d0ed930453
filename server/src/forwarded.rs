//! Requests for a coordinator that another node's listener has passed on to this one. This is the list of
//! all of them. A node answers each, even if the listener that it belongs to is off here.

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tidelog_broker::cluster::Message;

use crate::grpc::UnaryCall;
use crate::http::{CoordinatorRequest, QueueRequest, ReadBookmarks};
use crate::kafka::AbortTransaction;
use crate::net::Shared;
use crate::net::forwarding::{self, Task};
use crate::net::jobs::ReceiveJobs;

/// Answers a request that was passed on, or gives any other message back.
pub fn answer(shared: &Shared, message: Message) -> Result<BoxFuture<'static, Bytes>, Message> {
    fn start<T: Task>(shared: &Shared, message: Message) -> BoxFuture<'static, Bytes> {
        forwarding::answer::<T>(shared.clone(), message).boxed()
    }
    let start = match message.name.as_str() {
        UnaryCall::NAME => start::<UnaryCall>,
        CoordinatorRequest::NAME => start::<CoordinatorRequest>,
        ReadBookmarks::NAME => start::<ReadBookmarks>,
        AbortTransaction::NAME => start::<AbortTransaction>,
        QueueRequest::NAME => start::<QueueRequest>,
        ReceiveJobs::NAME => start::<ReceiveJobs>,
        _ => return Err(message),
    };
    Ok(start(shared, message))
}
