//! `tidelog cluster`.

mod balance;
mod drain;
mod moves;
mod node;
mod progress;
mod recover;
mod remove;
mod resume;
pub mod status;

use anyhow::Result;

use crate::noun::Noun;

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  tidelog cluster status
  tidelog cluster drain 2")]
pub enum Verb {
    /// Print the nodes, the moves, and how many logs lack a copy or a leader
    Status(status::Args),
    /// Have a node hand over what it leads, so that it can be worked on
    Drain(drain::Args),
    /// Let a node lead again after a drain, or call off its removal
    Resume(resume::Args),
    /// Move a node's copies to the others, and take it out of the cluster
    Remove(remove::Args),
    /// Even out the copies and the leaders over the nodes
    Balance(balance::Args),
    /// Go on from one stopped node, when the majority is lost for good
    Recover(recover::Args),
}

pub async fn run(Noun { verb, printer, connection }: Noun<Verb>) -> Result<()> {
    let admin = || connection.admin();
    match verb {
        Verb::Status(args) => status::run(args, &admin().await?, printer).await,
        Verb::Drain(args) => drain::run(args, &admin().await?, printer).await,
        Verb::Resume(args) => resume::run(args, &admin().await?, printer).await,
        Verb::Remove(args) => remove::run(args, &admin().await?, printer).await,
        Verb::Balance(args) => balance::run(args, &admin().await?, printer).await,
        Verb::Recover(args) => recover::run(args, printer),
    }
}
