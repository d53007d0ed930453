//! `tidelog health`.

use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::json;
use tidelog_client::{Error, Retry};
use tidelog_config::units;

use crate::connection::Connection;
use crate::report::Printer;

const RETRY_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog health
  tidelog health --wait 10s && tidelog topic create orders")]
pub struct Args {
    /// Keep trying for this long, such as 10s, instead of once
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<()> {
    match args.wait.filter(|wait| !wait.is_zero()) {
        Some(wait) => wait_for(&args.connection, wait).await?,
        None => args.connection.health().await?,
    }
    let broker = &args.connection.broker;
    let text = format!("the broker at {broker} is serving\n");
    args.printer.print(json!({ "broker": broker, "serving": true }), text)
}

async fn wait_for(connection: &Connection, wait: Duration) -> Result<()> {
    let may_pass = |error: &Error| error.retry() == Retry::Safe;
    let mut last_error = anyhow!("no answer from a broker at {}", connection.broker);
    let attempts = async {
        loop {
            match connection.health().await {
                Err(error) if error.downcast_ref().is_some_and(may_pass) => last_error = error,
                outcome => return outcome,
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    };
    let outcome = tokio::time::timeout(wait, attempts).await;
    outcome.map_err(|_| last_error.context(format!("waited {}", units::format_duration(wait))))?
}
