//! `tidelog queue create`.

use anyhow::Result;
use tidelog_client::{Admin, NewQueue};

use super::describe;
use super::settings::Settings;
use crate::position::{Clock, Place};
use crate::report::Printer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog queue create mailer signups
  tidelog queue create billing orders --order key --lease 2m --attempts 10
  tidelog queue create pager flights --filter 'value.delay > 60' -o end")]
pub struct Args {
    /// The queue's name
    name: String,
    /// The topic that it reads
    topic: String,
    /// Deliver one record of a key at a time, in the topic's order; this cannot be changed later
    #[arg(long)]
    order: Option<Order>,
    /// Where it begins: start, end, an offset, -N from the end, @TIME or @-DURATION
    #[arg(
        short,
        long,
        value_name = "POSITION",
        default_value = "start",
        allow_hyphen_values = true
    )]
    offset: Place,
    /// The clock that an @ position goes by
    #[arg(long, value_name = "CLOCK", default_value = "event")]
    time: Clock,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    Key,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let new = NewQueue::new(args.name, args.topic)
        .from(args.offset.on(args.time.position()))
        .ordered_by_key(args.order.is_some())
        .settings(args.settings.into());
    describe::print(&admin.create_queue(new).await?, printer)
}
