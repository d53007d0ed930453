//! Passes a call of the `Groups`, `Transactions` or `Queues` service to its coordinator's node, as bytes.
//! All of those calls are unary. That node gives the bytes to the same service that a direct call reaches.

use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, Request};
use http_body_util::{BodyExt, Full};
use serde::{Deserialize, Serialize};
use tidelog_broker::access::{Access, Coordinator};
use tidelog_proto::framing::PREFIX_LEN;
use tidelog_proto::to_status;
use tidelog_proto::v1::groups_server::GroupsServer;
use tidelog_proto::v1::queues_server::QueuesServer;
use tidelog_proto::v1::transactions_server::TransactionsServer;
use tidelog_protocol::{Error, ErrorKind, Result};
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::{Code, Status};
use tower::ServiceExt;

use super::service::Service;
use super::wire::{Inbound, Message, Outbound};
use crate::net::forwarding::{Task, on_coordinator};
use crate::net::{Packet, Peer, Shared};

/// The methods that change nothing when they are called a second time.
const REPEATABLE: [&str; 9] = [
    "Heartbeat",
    "GetBookmarks",
    "ListGroups",
    "DescribeGroup",
    "ListTransactions",
    "DescribeTransaction",
    "ListQueues",
    "DescribeQueue",
    "AlterQueue",
];

#[derive(Serialize, Deserialize)]
pub struct UnaryCall {
    service: String,
    method: String,
    /// The request with its prefix, decompressed.
    request: Bytes,
    /// The memory that the decoded request will take.
    decoded_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct UnaryReply {
    /// The response with its prefix, or nothing if the call has failed.
    response: Bytes,
    /// The headers that hold the call's status.
    status: Vec<(String, Bytes)>,
}

/// Answers a call from the node that runs its coordinator.
pub async fn forward(
    Service { access, shared, .. }: &Service,
    (service, method): (&str, &str),
    mut inbound: Inbound,
    outbound: &Outbound,
) -> Result<(), Status> {
    // A peer that does not read its replies gets no more until their memory is granted.
    drop(outbound.memory.acquire(0).await);
    let Message { body, decoded_bytes, permit: _permit } = inbound.only().await?;
    let mut request = Vec::with_capacity(PREFIX_LEN + body.remaining());
    request.put_u8(0);
    request.put_u32(body.remaining() as u32);
    request.put(body);
    let (service, method) = (service.to_owned(), method.to_owned());
    let call = UnaryCall { service, method, request: request.into(), decoded_bytes };
    let reply = on_coordinator(call, shared, access, &inbound.peer).await.map_err(to_status)?;
    let status = reply.status.into_iter().filter_map(|(name, value)| {
        Some((HeaderName::try_from(name).ok()?, HeaderValue::from_maybe_shared(value).ok()?))
    });
    match Status::from_header_map(&HeaderMap::from_iter(status)) {
        Some(status) if status.code() == Code::Ok => {
            outbound.send(Packet::from(reply.response), outbound.memory.charge(0));
            Ok(())
        }
        Some(status) => Err(status),
        None => Err(Status::internal("the coordinator's reply has no status")),
    }
}

impl Task for UnaryCall {
    const NAME: &str = "grpc-call";
    type Reply = UnaryReply;

    fn coordinator(&self) -> Coordinator {
        match self.service.as_str() {
            GroupsServer::<Service>::NAME => Coordinator::Groups,
            QueuesServer::<Service>::NAME => Coordinator::Queues,
            _ => Coordinator::Transactions,
        }
    }

    fn is_repeatable(&self) -> bool {
        REPEATABLE.contains(&self.method.as_str())
    }

    async fn run(self, shared: &Shared, access: &Access, peer: &Peer) -> Result<UnaryReply> {
        let (coordinator, _decoded) =
            (self.coordinator(), peer.acquire_decoded(self.decoded_bytes).await);
        // The node that has taken the call has checked its size, and no coordinator asks for the local address.
        let (len, local_ip) = (self.request.len(), Ipv4Addr::UNSPECIFIED.into());
        let service =
            Service { access: access.clone(), shared: Arc::new(shared.clone()), local_ip };
        let request = Request::post(format!("/{}/{}", self.service, self.method));
        let request = request.body(Body::new(Full::new(self.request))).map_err(internal)?;
        let Ok(response) = match coordinator {
            Coordinator::Groups => {
                GroupsServer::new(service).max_decoding_message_size(len).oneshot(request).await
            }
            Coordinator::Queues => {
                QueuesServer::new(service).max_decoding_message_size(len).oneshot(request).await
            }
            Coordinator::Transactions => {
                TransactionsServer::new(service)
                    .max_decoding_message_size(len)
                    .oneshot(request)
                    .await
            }
        };
        let (head, body) = response.into_parts();
        let body = body.collect().await.map_err(internal)?;
        // A call that fails has its status in the headers, and no trailers.
        let status = body.trailers().unwrap_or(&head.headers).iter();
        let status =
            status.map(|(name, it)| (name.to_string(), Bytes::copy_from_slice(it.as_bytes())));
        Ok(UnaryReply { status: status.collect(), response: body.to_bytes() })
    }
}

fn internal(why: impl ToString) -> Error {
    ErrorKind::Internal.because(why.to_string())
}
