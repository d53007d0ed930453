//! `tidelog queue delete`.

use anyhow::Result;
use serde_json::json;
use tidelog_client::Admin;

use crate::confirm::Confirm;
use crate::report::{Printer, human};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog queue delete mailer --yes")]
pub struct Args {
    /// The queue
    name: String,
    #[command(flatten)]
    confirm: Confirm,
}

pub async fn run(Args { name, confirm }: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let queue = admin.describe_queue(&name).await?;
    let unhandled = human::count(queue.waiting + queue.delayed + queue.in_flight, "record");
    confirm.ask(&format!("delete queue {name:?}, with {unhandled} still to be handled"))?;
    admin.delete_queue(&name).await?;
    let text =
        format!("deleted queue {name:?}; the topics {:?} and \"dlq.{name}\" stay\n", queue.topic);
    printer.print(json!({ "name": name }), text)
}
