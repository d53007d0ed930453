//! The handle from which everything else comes.

use std::sync::Arc;

use tidelog_proto::v1;

use crate::transport::Transport;
use crate::{Admin, BrokerInfo, ConsumerBuilder, Producer, ProducerBuilder, Result};

/// A connection to a broker. Clones are cheap and share it, and it is made again if it breaks.
#[derive(Clone, Debug)]
pub struct Client(Arc<Inner>);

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
        let transport = Transport::new(address.as_ref())?;
        let info = transport.first_call(transport.admin().get_info(v1::GetInfoRequest {})).await?;
        Ok(Client(Arc::new(Inner { transport, info: BrokerInfo::from_wire(info) })))
    }

    /// The address that was given to [`Client::connect`].
    pub fn address(&self) -> &str {
        self.transport().address()
    }

    /// The broker's version and limits, as they were on connecting.
    pub fn info(&self) -> &BrokerInfo {
        &self.0.info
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
        &self.0.transport
    }
}
