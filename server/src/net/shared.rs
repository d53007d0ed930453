//! The state that every listener and connection can reach.

use std::sync::Arc;

use tidelog_broker::access::AccessControl;
use tidelog_broker::meters::{Listener, Meters, Work};
use tidelog_config::Settings;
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
}

impl Shared {
    pub fn new(
        access_control: Arc<AccessControl>,
        certificates: Option<Arc<Certificates>>,
    ) -> Shared {
        let pools = Arc::new(Pools::new(access_control.settings(), access_control.meters()));
        let connections = Arc::new(Semaphore::new(access_control.settings().limits.connections));
        Shared { access_control, certificates, stop: CancellationToken::new(), connections, pools }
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

    /// Records the latency of a request that has just been answered.
    pub fn time(&self, listener: Listener, work: Work, began: Instant) {
        self.meters().of(listener).requests(work).observe(began.elapsed());
    }

    /// Closes the peers that hold memory without making progress while others wait. Never returns.
    pub async fn enforce_limits(self) {
        self.pools.enforce_limits(self.settings().memory.patience).await;
    }
}
