//! `tidelog queue alter`.

use anyhow::Result;
use tidelog_client::Admin;

use super::describe;
use super::settings::Settings;
use crate::report::Printer;

#[derive(clap::Args)]
#[command(
    mut_group("settings", |group| group.required(true)),
    after_help = "\
Examples:
  tidelog queue alter mailer --attempts 10 --backoff 5s"
)]
pub struct Args {
    /// The queue
    name: String,
    #[command(flatten)]
    settings: Settings,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    describe::print(&admin.alter_queue(&args.name, args.settings.into()).await?, printer)
}
