//! The flags with which every client command finds its broker.

use anyhow::Result;
use tidelog_client::{Client, ErrorKind};

use crate::exit;

/// Flatten this into a command's arguments.
#[derive(Clone, Debug, clap::Args)]
pub struct Connection {
    /// The broker's gRPC address
    #[arg(
        short,
        long,
        global = true,
        env = "TIDELOG_BROKER",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:7470",
        help_heading = "Connection"
    )]
    pub broker: String,
}

impl Connection {
    /// Tries once. An address that is not `HOST:PORT` is wrong usage.
    pub async fn connect(&self) -> Result<Client> {
        Client::connect(&self.broker).await.map_err(|error| match error.kind() {
            ErrorKind::InvalidArgument => exit::usage(error),
            _ => error.into(),
        })
    }
}
