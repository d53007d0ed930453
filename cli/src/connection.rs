//! The flags with which every client command finds its broker.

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
