//! The handle from which everything else comes.

use std::sync::Arc;
use std::time::Duration;

use tidelog_proto::v1;

use crate::transport::Transport;
use crate::{Admin, BrokerInfo, ClientBuilder, ConsumerBuilder, Producer, ProducerBuilder, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

/// A connection to a broker. Clones are cheap and share it, and it is made again if it breaks.
#[derive(Clone, Debug)]
pub struct Client {
    inner: Arc<Inner>,
    timeout: Duration,
}

#[derive(Debug)]
struct Inner {
    transport: Transport,
    info: BrokerInfo,
}

impl Client {
    /// Connects to the broker at `address`, which is `HOST:PORT`, and learns its limits.
    ///
    /// # Errors
    /// [`Unavailable`](crate::ErrorKind::Unavailable), within five seconds, if no broker answers.
    pub async fn connect(address: impl AsRef<str>) -> Result<Client> {
        Client::builder(address).connect().await
    }

    /// Prepares a connection with TLS or a login.
    pub fn builder(address: impl AsRef<str>) -> ClientBuilder {
        ClientBuilder::new(address.as_ref())
    }

    pub(crate) async fn over(transport: Transport) -> Result<Client> {
        let info = transport.first_call(transport.admin().get_info(v1::GetInfoRequest {})).await?;
        let inner = Arc::new(Inner { transport, info: BrokerInfo::from_wire(info) });
        Ok(Client { inner, timeout: DEFAULT_TIMEOUT })
    }

    /// A client on the same connection whose calls take at most this long, with the time that they
    /// wait for a broker that is away. The default is a minute.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Client {
        Client { inner: Arc::clone(&self.inner), timeout: timeout.min(MAX_TIMEOUT) }
    }

    /// A client whose calls share a connection with no others.
    pub(crate) fn on_own_connection(&self) -> Client {
        let inner = Inner { transport: self.transport().another(), info: self.info().clone() };
        Client { inner: Arc::new(inner), timeout: self.timeout }
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    /// The address that was given to [`Client::connect`].
    pub fn address(&self) -> &str {
        self.transport().address()
    }

    /// The broker's version and limits, as they were on connecting.
    pub fn info(&self) -> &BrokerInfo {
        &self.inner.info
    }

    /// Manages topics and groups.
    pub fn admin(&self) -> Admin {
        Admin::new(self.clone())
    }

    /// Starts a producer with the default options.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn producer(&self) -> Producer {
        self.producer_builder().build()
    }

    /// Prepares a producer with other options.
    pub fn producer_builder(&self) -> ProducerBuilder {
        ProducerBuilder::new(self.clone())
    }

    /// Prepares a consumer, which needs something to [`subscribe`](ConsumerBuilder::subscribe) to.
    pub fn consumer(&self) -> ConsumerBuilder {
        ConsumerBuilder::new(self.clone())
    }

    pub(crate) fn transport(&self) -> &Transport {
        &self.inner.transport
    }
}
