//! The state that every listener and connection can reach.

use std::net::SocketAddr;
use std::sync::Arc;

use tidelog_broker::access::AccessControl;
use tidelog_broker::meters::{Listener, Meters, Work};
use tidelog_broker::threads;
use tidelog_config::Settings;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Certificates;
use super::peer::Pools;

#[derive(Clone)]
pub struct Shared {
    pub access_control: Arc<AccessControl>,
    pub certificates: Option<Arc<Certificates>>,
    /// Once this is cancelled, streams end and nobody waits for records.
    pub stop: CancellationToken,
    /// One permit for each connection that `limits.connections` allows.
    pub(super) connections: Arc<Semaphore>,
    pub(super) pools: Arc<Pools>,
    pub ports: Ports,
    surveys: Arc<Semaphore>,
}

/// The addresses that the listeners are bound to, which differ from the settings' if those ask for port 0.
#[derive(Clone, Copy)]
pub struct Ports {
    pub grpc: SocketAddr,
    /// The address of `kafka.listen`, and not that of `kafka.direct`.
    pub kafka: Option<SocketAddr>,
    pub http: Option<SocketAddr>,
}

impl Ports {
    pub fn of(
        grpc: &TcpListener,
        kafka: Option<&TcpListener>,
        http: Option<&TcpListener>,
    ) -> Ports {
        let address = |socket: &TcpListener| socket.local_addr().expect("it is bound");
        Ports { grpc: address(grpc), kafka: kafka.map(address), http: http.map(address) }
    }
}

impl Shared {
    pub fn new(
        access_control: Arc<AccessControl>,
        certificates: Option<Arc<Certificates>>,
        ports: Ports,
    ) -> Shared {
        let pools = Arc::new(Pools::new(access_control.settings(), access_control.meters()));
        let connections = Arc::new(Semaphore::new(access_control.settings().limits.connections));
        let (stop, surveys) = (CancellationToken::new(), Arc::new(Semaphore::new(1)));
        Shared { access_control, certificates, stop, connections, pools, ports, surveys }
    }

    pub fn settings(&self) -> &Settings {
        self.access_control.settings()
    }

    pub fn meters(&self) -> &Meters {
        self.access_control.meters()
    }

    pub fn uses_tls(&self, listener: Listener) -> bool {
        let Settings { grpc, kafka, http, .. } = self.settings();
        self.certificates.is_some()
            && match listener {
                Listener::Grpc => grpc.tls,
                Listener::Kafka => kafka.tls,
                Listener::Http => http.tls,
            }
    }

    /// Runs work that looks at every partition or group, on threads that may block. Only one such
    /// piece of work runs at a time.
    pub async fn survey<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let permit = self.surveys.clone().acquire_owned().await;
        threads::run_async(async move { (work.await, permit).0 }).await
    }

    /// Records the latency of a request that has just been answered.
    pub fn time(&self, listener: Listener, work: Work, began: Instant) {
        self.meters().of(listener).requests(work).observe(began.elapsed());
    }

    /// Closes the peers that hold memory without making progress while others wait. Never returns.
    pub async fn enforce_limits(self) {
        self.pools.enforce_limits(self.settings().memory.patience).await;
    }
}
