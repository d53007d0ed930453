//! The gRPC listener: it decodes, calls the broker, and encodes.

mod admin;
mod fetch;
mod groups;
mod log;
mod members;
mod produce;
mod subscription;
mod transactions;

use std::convert::Infallible;

use futures_util::StreamExt;
use tidelog_proto::v1::admin_server::AdminServer;
use tidelog_proto::v1::groups_server::GroupsServer;
use tidelog_proto::v1::log_server::LogServer;
use tidelog_proto::v1::transactions_server::TransactionsServer;
use tidelog_proto::{DESCRIPTORS, to_status};
use tidelog_protocol::Result;
use tokio::net::TcpListener;
use tonic::server::NamedService;
use tonic::transport::Server;
use tonic::{Response, Status};
use tonic_health::ServingStatus;

use crate::broker::{Broker, Held};
use crate::net::Shared as Service;

/// Large frames and windows make HTTP/2 about three times as fast as its defaults do.
const FRAME_BYTES: u32 = 1 << 20;
const WINDOW_BYTES: u32 = 16 << 20;
const STREAMS_PER_CONNECTION: u32 = 1024;

type Reply<T> = Result<Response<T>, Status>;

impl Service {
    /// Answers a unary call from a thread that may block.
    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Broker) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        reply(self.broker.run(work).await)
    }

    /// The same, for an answer that then waits for a sync.
    async fn call_held<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Broker) -> Result<Held<T>> + Send + 'static,
    ) -> Reply<T> {
        reply(self.broker.run(work).await.map_err(to_status)?.durable().await)
    }
}

fn reply<T>(result: Result<T>) -> Reply<T> {
    result.map(Response::new).map_err(to_status)
}

/// Serves until `stop` is cancelled and the calls in progress have ended.
pub async fn serve(service: Service, listener: TcpListener) {
    let (broker, stop) = (service.broker.clone(), service.stop.clone());
    let settings = &broker.settings;
    let (mut health, health_service) = tonic_health::server::health_reporter();
    let names = [
        "",
        LogServer::<Service>::NAME,
        GroupsServer::<Service>::NAME,
        TransactionsServer::<Service>::NAME,
        AdminServer::<Service>::NAME,
    ];
    for name in names {
        health.set_service_status(name, ServingStatus::Serving).await;
    }
    let stopped = async {
        stop.cancelled().await;
        for name in names {
            health.set_service_status(name, ServingStatus::NotServing).await;
            // This ends the streams of those who watch it.
            health.clear_service_status(name).await;
        }
    };
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };

    let (max_request, idle) = (settings.limits.request_bytes as usize, settings.grpc.idle_timeout);
    let incoming = service.accept(listener, idle).map(Ok::<_, Infallible>);
    let served = Server::builder()
        .max_frame_size(FRAME_BYTES)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(2 * WINDOW_BYTES)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .http2_keepalive_interval(Some(idle / 3))
        .http2_keepalive_timeout(Some(idle))
        .add_service(health_service)
        .add_service(reflection().build_v1().expect("the descriptors are well formed"))
        .add_service(reflection().build_v1alpha().expect("the descriptors are well formed"))
        .add_service(LogServer::new(service.clone()).max_decoding_message_size(max_request))
        .add_service(GroupsServer::new(service.clone()).max_decoding_message_size(max_request))
        .add_service(
            TransactionsServer::new(service.clone()).max_decoding_message_size(max_request),
        )
        .add_service(AdminServer::new(service).max_decoding_message_size(max_request))
        .serve_with_incoming_shutdown(incoming, stopped);
    served.await.expect("neither accepting nor routing can fail");
}
