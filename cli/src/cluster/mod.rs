//! `tidelog cluster`.

mod status;

use anyhow::Result;

use crate::noun::Noun;

#[derive(clap::Subcommand)]
#[command(after_help = "\
Example:
  tidelog cluster status")]
pub enum Verb {
    /// Print the nodes, and how many logs lack a copy or a leader
    #[command(after_help = "\
Examples:
  tidelog cluster status
  tidelog cluster status -b a.example.com:7470,b.example.com:7470 --json | jq .under_replicated")]
    Status,
}

pub async fn run(Noun { verb, printer, connection }: Noun<Verb>) -> Result<()> {
    let admin = connection.admin().await?;
    match verb {
        Verb::Status => status::run(&admin, printer).await,
    }
}
