//! Hands a call to tonic's generated services, a whole message at a time.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use futures_util::{Stream, TryStreamExt, stream};
use http::request::Parts;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use tonic::Status;
use tonic::body::Body;
use tower::{Service, ServiceExt};

use super::{Inbound, Message, Outbound};
use crate::net::{MemoryPermit, Packet};

pub async fn relay(
    service: impl Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
    head: Parts,
    inbound: Inbound,
    outbound: &Outbound,
) -> Result<(), Status> {
    // A peer that does not read its replies gets no more until their memory is granted.
    drop(outbound.memory.acquire(0).await);

    let latest = Arc::default();
    let body = StreamBody::new(messages(inbound, Arc::clone(&latest)).map_ok(Frame::data));
    let Ok(response) = service.oneshot(Request::from_parts(head, Body::new(body))).await;
    let (head, mut body) = response.into_parts();
    let ends_stream = head.headers.contains_key(Status::GRPC_STATUS);
    outbound.open_with(Response::from_parts(head, ()), ends_stream);
    while !ends_stream && let Some(frame) = body.frame().await {
        match frame?.into_data() {
            Ok(data) => {
                let packet = Packet::from(data);
                let permit = outbound.memory.charge(packet.len() as u64);
                outbound.memory.queue_for_grant();
                outbound.ready().await;
                outbound.send(packet, permit);
            }
            Err(last) => outbound.finish_with(last.into_trailers().unwrap_or_default()),
        }
    }
    Ok(())
}

/// `latest` keeps the last message charged until the next one arrives or the call ends.
fn messages(
    inbound: Inbound,
    latest: Arc<Mutex<Vec<MemoryPermit>>>,
) -> impl Stream<Item = Result<Bytes, Status>> {
    let each = stream::try_unfold((inbound, latest), async |(mut inbound, latest)| {
        let Some(Message { body, decoded_bytes, permit }) = inbound.next().await? else {
            return Ok::<_, Status>(None);
        };
        latest.lock().clear();
        let decoded = inbound.peer.acquire_decoded(decoded_bytes).await;
        latest.lock().extend([permit, decoded]);
        let mut prefix = vec![0];
        prefix.put_u32(body.remaining() as u32);
        let pieces = std::iter::once(prefix.into()).chain(body);
        Ok(Some((stream::iter(pieces.map(Ok)), (inbound, latest))))
    });
    each.try_flatten()
}
