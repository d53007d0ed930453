//! The gRPC listener: it decodes, calls the broker, and encodes.

mod admin;
mod fetch;
mod groups;
mod log;
mod members;
mod produce;
mod subscription;
mod transactions;
mod wire;

#[cfg(fuzzing)]
pub use wire::fuzz;

use futures_util::FutureExt;
use tidelog_proto::v1::admin_server::AdminServer;
use tidelog_proto::v1::groups_server::GroupsServer;
use tidelog_proto::v1::log_server::LogServer;
use tidelog_proto::v1::transactions_server::TransactionsServer;
use tidelog_proto::{DESCRIPTORS, to_status};
use tidelog_protocol::Result;
use tokio::net::TcpListener;

use tonic::server::NamedService;
use tonic::service::Routes;
use tonic::{Response, Status};
use tonic_health::ServingStatus;

use crate::broker::{Broker, Held};
use crate::net::Shared as Service;
use wire::{Handler, Inbound, Outbound};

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

#[derive(Clone)]
struct Router {
    service: Service,
    routes: Routes,
}

impl Handler for Router {
    async fn answer(
        &self,
        head: http::request::Parts,
        inbound: Inbound,
        outbound: &Outbound,
    ) -> Result<(), Status> {
        let service = &self.service;
        // Boxed, so that no call needs room for the largest.
        match head.uri.path().strip_prefix("/tidelog.v1.Log/") {
            Some("Produce") => produce::unary(service, inbound, outbound).boxed(),
            Some("ProduceStream") => produce::stream(service, inbound, outbound).boxed(),
            Some("Fetch") => fetch::long_poll(service, inbound, outbound).boxed(),
            Some("Subscribe") => subscription::run(service, inbound, outbound).boxed(),
            _ => wire::relay(self.routes.clone(), head, inbound, outbound).boxed(),
        }
        .await
    }
}

/// Serves until `stop` is cancelled and the calls in progress have ended.
pub async fn serve(service: Service, listener: TcpListener) {
    let settings = &service.broker.settings;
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
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };

    let max_request = settings.limits.request_bytes as usize;
    let routes = Routes::new(health_service)
        .add_service(reflection().build_v1().expect("the descriptors are well formed"))
        .add_service(reflection().build_v1alpha().expect("the descriptors are well formed"))
        .add_service(LogServer::new(service.clone()).max_decoding_message_size(max_request))
        .add_service(GroupsServer::new(service.clone()).max_decoding_message_size(max_request))
        .add_service(
            TransactionsServer::new(service.clone()).max_decoding_message_size(max_request),
        )
        .add_service(AdminServer::new(service.clone()).max_decoding_message_size(max_request))
        .prepare();

    let router = Router { service: service.clone(), routes };
    let converse = |socket| wire::serve(socket, service.clone(), router.clone());
    let connections = service.accept(listener, settings.grpc.idle_timeout, converse).await;
    for name in names {
        health.set_service_status(name, ServingStatus::NotServing).await;
        // This ends the streams of those who watch it.
        health.clear_service_status(name).await;
    }
    connections.join_all().await;
}
