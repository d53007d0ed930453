//! The client: a connection to a broker, which producers, consumers and admins share.

use std::sync::Arc;
use std::time::Duration;

use tidelog_proto::v1;

use crate::Result;
use crate::transport::Transport;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

/// A connection to a broker, which reconnects if it breaks. Clones are cheap and share the
/// connection.
#[derive(Clone, Debug)]
pub struct Client {
    transport: Arc<Transport>,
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
    pub(crate) async fn over(transport: Transport) -> Result<Client> {
        let info = transport.first_call(transport.admin().get_info(v1::GetInfoRequest {})).await?;
        let info = BrokerInfo {
            version: info.version,
            max_batch_bytes: info.max_batch_bytes,
            max_request_bytes: info.max_request_bytes,
            max_decompressed_bytes: info.max_decompressed_bytes,
        };
        Ok(Client {
            transport: Arc::new(transport),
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
        Client { transport: Arc::new(self.transport.another()), ..self.clone() }
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    /// The address that was given to [`Client::connect`].
    pub fn address(&self) -> &str {
        &self.transport.address
    }

    /// The broker's version and limits, as they were on connecting.
    pub fn info(&self) -> &BrokerInfo {
        &self.info
    }

    pub(crate) fn transport(&self) -> &Transport {
        &self.transport
    }
}
