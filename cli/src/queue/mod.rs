//! `tidelog queue`.

mod alter;
mod command;
mod create;
mod delete;
mod describe;
mod list;
mod redrive;
mod settings;
mod work;

use anyhow::Result;

use crate::noun::Noun;

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  tidelog queue create mailer signups
  tidelog queue work mailer -j 8 -- ./send-mail
  tidelog queue describe mailer")]
pub enum Verb {
    /// Make a queue, in which workers share a topic record by record
    Create(create::Args),
    /// List the queues, with what each holds
    List(list::Args),
    /// Print a queue's settings, and count its records
    Describe(describe::Args),
    /// Change a queue's settings
    Alter(alter::Args),
    /// Delete a queue; its topic and its dead letters stay
    Delete(delete::Args),
    /// Hand a queue's dead letters back to it
    Redrive(redrive::Args),
    /// Print a queue's records, or run a command for each
    Work(work::Args),
}

pub async fn run(Noun { verb, printer, connection }: Noun<Verb>) -> Result<()> {
    let client = connection.connect().await?;
    let admin = client.admin();
    match verb {
        Verb::Create(args) => create::run(args, &admin, printer).await,
        Verb::List(_) => list::run(&admin, printer).await,
        Verb::Describe(args) => describe::run(args, &admin, printer).await,
        Verb::Alter(args) => alter::run(args, &admin, printer).await,
        Verb::Delete(args) => delete::run(args, &admin, printer).await,
        Verb::Redrive(args) => redrive::run(args, &admin, printer).await,
        Verb::Work(args) => work::run(args, &client).await,
    }
}
