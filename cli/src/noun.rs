//! The arguments of a command such as `tidelog topic`, whose verbs all talk to a broker.

use crate::connection::Connection;
use crate::report::Printer;

#[derive(clap::Args)]
pub struct Noun<Verb: clap::Subcommand> {
    #[command(subcommand)]
    pub verb: Verb,
    #[command(flatten)]
    pub printer: Printer,
    #[command(flatten)]
    pub connection: Connection,
}
