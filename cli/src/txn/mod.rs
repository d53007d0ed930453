//! `tidelog txn`.

mod abort;
mod describe;
mod list;

use std::time::SystemTime;

use anyhow::Result;
use serde::Serialize;
use tidelog_client::{Timestamp, TransactionState, TransactionStatus};

use crate::connection::Connection;
use crate::report::{Printer, millis};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog txn list
  tidelog txn abort teller-1")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    printer: Printer,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the transactional ids, each with its latest transaction
    List(list::Args),
    /// Print an id's latest transaction, and what waits for its outcome
    Describe(describe::Args),
    /// Abort an id's open transaction, so that readers can go on
    Abort(abort::Args),
}

pub async fn run(Args { verb, printer, connection }: Args) -> Result<()> {
    match verb {
        Verb::List(args) => list::run(args, &connection, printer).await,
        Verb::Describe(args) => describe::run(args, &connection, printer).await,
        Verb::Abort(args) => abort::run(args, &connection, printer).await,
    }
}

#[derive(Serialize)]
pub struct Summary {
    id: String,
    number: u64,
    state: &'static str,
    /// As text, since it is too large for a double.
    producer_id: String,
    producer_epoch: i32,
    timeout_ms: u64,
    start_time: Option<i64>,
    /// For how long it has held readers back, if it does.
    open_ms: Option<u64>,
}

impl From<&TransactionStatus> for Summary {
    fn from(status: &TransactionStatus) -> Summary {
        let since = status.start_time.filter(|_| holds_readers(status));
        Summary {
            id: status.id.clone(),
            number: status.number,
            state: status.state.as_str(),
            producer_id: status.producer_id.to_string(),
            producer_epoch: status.producer_epoch,
            timeout_ms: millis(status.timeout),
            start_time: status.start_time.map(|time| time.0),
            open_ms: since.map(|since| millis(Timestamp::from(SystemTime::now()).since(since))),
        }
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}: {:?}, which is {}",
            duration(self.open_ms.unwrap_or_default()),
            self.id,
            self.state
        )
    }
}

fn holds_readers(status: &TransactionStatus) -> bool {
    use TransactionState::*;
    matches!(status.state, Open | Committing | Aborting)
}

fn duration(millis: u64) -> String {
    crate::report::human::duration(std::time::Duration::from_millis(millis))
}
