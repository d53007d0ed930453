//! The gRPC listener: it decodes, calls the broker, and encodes.

mod accounts;
mod admin;
mod backup;
mod cluster;
mod convert;
mod fetch;
mod forwarding;
mod groups;
mod log;
mod members;
mod produce;
mod queues;
mod records;
mod service;
mod subscription;
mod transactions;
mod wire;

pub use forwarding::UnaryCall;
#[cfg(fuzzing)]
pub use wire::fuzz;

use std::net::IpAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use http::header::{AUTHORIZATION, ORIGIN};
use http::request::Parts;
use tidelog_broker::access::Coordinator;
use tidelog_broker::meters::{Listener, Work};
use tidelog_proto::v1::accounts_server::AccountsServer;
use tidelog_proto::v1::admin_server::AdminServer;
use tidelog_proto::v1::groups_server::GroupsServer;
use tidelog_proto::v1::log_server::LogServer;
use tidelog_proto::v1::queues_server::QueuesServer;
use tidelog_proto::v1::transactions_server::TransactionsServer;
use tidelog_proto::{DESCRIPTORS, to_status};
use tokio::net::TcpListener;
use tokio::time::Instant;
use tonic::Status;
use tonic::server::NamedService;
use tonic::service::Routes;
use tonic_health::ServingStatus;

use crate::net::{self, Authenticator, Connection, Shared};
use service::{Reply, Service, reply};
use wire::{Handler, Inbound, Outbound, relay};

const HEALTH: &str = "grpc.health.v1.Health";
const LOG: &str = LogServer::<Service>::NAME;
const GROUPS: &str = GroupsServer::<Service>::NAME;
const TRANSACTIONS: &str = TransactionsServer::<Service>::NAME;
const QUEUES: &str = QueuesServer::<Service>::NAME;
const ADMIN: &str = AdminServer::<Service>::NAME;
const ACCOUNTS: &str = AccountsServer::<Service>::NAME;

/// Routes one connection's calls.
struct Router {
    shared: Arc<Shared>,
    authenticator: Authenticator,
    local_ip: IpAddr,
    /// gRPC's standard services: health and reflection.
    standard: Routes,
}

impl Handler for Arc<Router> {
    async fn answer(
        &self,
        head: Parts,
        inbound: Inbound,
        outbound: &Outbound,
    ) -> Result<(), Status> {
        // Only browsers send `Origin`. A browser cannot read gRPC, but a page can make it send a call.
        if head.headers.contains_key(ORIGIN) {
            return Err(Status::permission_denied("a web page may not call this port"));
        }
        let uri = head.uri.clone();
        let (name, method) = uri.path().trim_start_matches('/').split_once('/').unwrap_or_default();
        if name == HEALTH {
            return relay(self.standard.clone(), head, inbound, outbound).boxed().await;
        }
        let authorization = head.headers.get(AUTHORIZATION).map(|it| it.as_bytes());
        let access = self.authenticator.identify(authorization).await.map_err(to_status)?;
        let service = Service { access, shared: self.shared.clone(), local_ip: self.local_ip };
        let max_request = self.shared.settings().limits.request_bytes as usize;
        macro_rules! generated {
            ($Server:ident) => {{
                let server = $Server::new(service).max_decoding_message_size(max_request);
                relay(server, head, inbound, outbound).boxed()
            }};
        }
        macro_rules! coordinated {
            ($Server:ident, $coordinator:expr) => {
                match service.access.has_coordinator($coordinator) {
                    true => generated!($Server),
                    false => {
                        forwarding::forward(&service, (name, method), inbound, outbound).boxed()
                    }
                }
            };
        }
        // Each future is boxed, so that no call is as large as the largest. Streams are not timed, and
        // a produce call times each of its requests.
        let (work, answer) = match (name, method) {
            (LOG, "Produce") => (None, produce::unary(&service, inbound, outbound).boxed()),
            (LOG, "ProduceStream") => (None, produce::stream(&service, inbound, outbound).boxed()),
            (LOG, "Subscribe") => (None, subscription::run(&service, inbound, outbound).boxed()),
            (LOG, "Fetch") => {
                (Some(Work::Fetch), fetch::long_poll(&service, inbound, outbound).boxed())
            }
            (LOG, "Get") => (Some(Work::Fetch), log::get(&service, inbound, outbound).boxed()),
            (LOG, _) => (Some(Work::Admin), generated!(LogServer)),
            (GROUPS, _) => (Some(Work::Group), coordinated!(GroupsServer, Coordinator::Groups)),
            (TRANSACTIONS, _) => (
                Some(Work::Transaction),
                coordinated!(TransactionsServer, Coordinator::Transactions),
            ),
            (QUEUES, "Receive") => {
                (Some(Work::Fetch), queues::receive(&service, inbound, outbound).boxed())
            }
            (QUEUES, _) => (Some(Work::Group), coordinated!(QueuesServer, Coordinator::Queues)),
            (ADMIN, "Backup") => (None, backup::send(&service, inbound, outbound).boxed()),
            (ADMIN, _) => (Some(Work::Admin), generated!(AdminServer)),
            (ACCOUNTS, _) => (Some(Work::Admin), generated!(AccountsServer)),
            _ => (None, relay(self.standard.clone(), head, inbound, outbound).boxed()),
        };
        let (began, outcome) = (Instant::now(), answer.await);
        work.into_iter().for_each(|work| self.shared.time(Listener::Grpc, work, began));
        outcome
    }
}

/// Serves until `stop` is cancelled and the calls in progress have ended.
pub async fn serve(shared: Shared, listener: TcpListener) {
    let (mut health, health_service) = tonic_health::server::health_reporter();
    let names = ["", LOG, GROUPS, TRANSACTIONS, QUEUES, ADMIN, ACCOUNTS];
    for name in names {
        health.set_service_status(name, ServingStatus::Serving).await;
    }
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };

    let standard = Routes::new(health_service)
        .add_service(reflection().build_v1().expect("the descriptors are well formed"))
        .add_service(reflection().build_v1alpha().expect("the descriptors are well formed"))
        .prepare();

    let own = shared.clone();
    let serve = Box::new(move |socket: Connection, authenticator| {
        let (shared, local_ip) = (Arc::new(own.clone()), socket.local_address.ip());
        let router = Router { shared, authenticator, local_ip, standard: standard.clone() };
        async move {
            let (router, peer) = (Arc::new(router), socket.peer.status.address);
            if let Err(error) = wire::serve(socket, &router.shared, router.clone()).await {
                tracing::debug!(%peer, %error, "a gRPC connection broke");
            }
        }
        .boxed()
    });
    let access_control = shared.access_control.clone();
    let report_health = async {
        let mut is_cut_off = false;
        loop {
            access_control.wait_until_cut_off(!is_cut_off).await;
            is_cut_off = !is_cut_off;
            let status =
                if is_cut_off { ServingStatus::NotServing } else { ServingStatus::Serving };
            for name in names {
                health.set_service_status(name, status).await;
            }
        }
    };
    let connections = tokio::select! {
        connections = net::accept(shared, Listener::Grpc, listener, serve) => connections,
        never = report_health => never,
    };
    for name in names {
        health.set_service_status(name, ServingStatus::NotServing).await;
        // This ends the streams of the clients that watch the service's health.
        health.clear_service_status(name).await;
    }
    connections.join_all().await;
}
