//! The client: a connection to a broker or a cluster, which producers, consumers and admins share.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidelog_proto::v1;

use crate::backoff;
use crate::cluster::Cluster;
use crate::transport::Transport;
use crate::{Error, Result, Retry};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

/// A connection to a broker, which reconnects if it breaks. In a cluster it moves to another node
/// when its own fails. Clones are cheap and share the connection.
#[derive(Clone, Debug)]
pub struct Client {
    address: Arc<str>,
    /// The connection for unary calls.
    transport: Arc<Mutex<Arc<Transport>>>,
    cluster: Option<Arc<Cluster>>,
    info: Arc<BrokerInfo>,
    timeout: Duration,
}

/// A broker's version and limits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerInfo {
    /// The release, such as `0.1.0`.
    pub version: String,
    /// The largest batch. A topic can have a lower limit.
    pub max_batch_bytes: u64,
    /// The largest request.
    pub max_request_bytes: u64,
    /// The most that a batch may hold once decompressed.
    pub max_decompressed_bytes: u64,
}

impl Client {
    /// Connects through `transport`, which is one of those `given` in `address`.
    pub(crate) async fn over(
        address: &str,
        transport: &Transport,
        given: &[Transport],
    ) -> Result<Client> {
        let info = transport.first_call(transport.admin().get_info(v1::GetInfoRequest {})).await?;
        let mut cluster = None;
        if info.clustered {
            let request = v1::GetClusterRequest::default();
            let answer = transport.first_call(transport.admin().get_cluster(request)).await?;
            cluster = Some(Arc::new(Cluster::start(transport, given, answer)));
        }
        let info = BrokerInfo {
            version: info.version,
            max_batch_bytes: info.max_batch_bytes,
            max_request_bytes: info.max_request_bytes,
            max_decompressed_bytes: info.max_decompressed_bytes,
        };
        Ok(Client {
            address: address.into(),
            transport: Arc::new(Mutex::new(Arc::new(transport.clone()))),
            cluster,
            info: Arc::new(info),
            timeout: DEFAULT_TIMEOUT,
        })
    }

    /// Returns a client on the same connection whose calls take at most this long, including the
    /// time that they wait for an unreachable broker. The default is a minute.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Client {
        Client { timeout: timeout.min(MAX_TIMEOUT), ..self.clone() }
    }

    /// Returns a client with a connection of its own.
    pub(crate) fn on_own_connection(&self) -> Client {
        let transport = Arc::new(self.transport().another());
        Client { transport: Arc::new(Mutex::new(transport)), ..self.clone() }
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    /// The address or addresses that were given to [`Client::connect`].
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The broker's version and limits, as they were on connecting.
    pub fn info(&self) -> &BrokerInfo {
        &self.info
    }

    /// Whether the broker is a node of a cluster, and not on its own.
    pub fn is_clustered(&self) -> bool {
        self.cluster.is_some()
    }

    pub(crate) fn cluster(&self) -> Option<&Cluster> {
        self.cluster.as_deref()
    }

    /// The connection for the next unary call. It stays with one node for as long as that works, so
    /// that a call sees what the calls before it have changed.
    pub(crate) fn transport(&self) -> Arc<Transport> {
        let mut transport = self.transport.lock();
        if let Some(other) =
            self.cluster().and_then(|it| it.routes().instead_of(&transport.address))
        {
            *transport = Arc::new(other.another());
        }
        Arc::clone(&transport)
    }

    /// In a cluster, turns to other nodes because a connection to this one has failed.
    pub(crate) fn report_failure(&self, transport: &Transport) {
        self.cluster().into_iter().for_each(|it| it.report_failure(&transport.address));
    }

    /// In a cluster, finds out whether a node has refused a request because the cluster has changed.
    pub(crate) fn report_refusal(&self, refusal: &Error) {
        if refusal.retry() != Retry::Never {
            self.cluster().into_iter().for_each(Cluster::refresh);
        }
    }

    /// The longest delay between two attempts.
    pub(crate) fn max_backoff(&self) -> Duration {
        if self.is_clustered() { backoff::MAX_CLUSTER_DELAY } else { backoff::MAX_DELAY }
    }
}
