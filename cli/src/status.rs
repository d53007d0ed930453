//! `tidelog status`. It succeeds whenever the broker answers, however bad the news.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tidelog_client::BrokerStatus;

use crate::connection::Connection;
use crate::report::{self, Printer, Table, human};
use crate::txn;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog status
  tidelog status --json | jq .free_bytes")]
pub struct Args {
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<()> {
    let status = args.connection.connect().await?.admin().status().await?;
    args.printer.print(&Status::from(status))
}

#[derive(Serialize)]
struct Status {
    version: String,
    uptime_ms: u64,
    data_dir: String,
    free_bytes: u64,
    disk: &'static str,
    stored_bytes: u64,
    topics: u64,
    partitions: u64,
    groups: u64,
    out_of_service: Vec<Outage>,
    worst_lag: Option<Lag>,
    oldest_transaction: Option<txn::Summary>,
    certificate_error: Option<String>,
}

#[derive(Serialize)]
struct Outage {
    topic: String,
    partition: u32,
    error: String,
}

#[derive(Serialize)]
struct Lag {
    group: String,
    topic: String,
    partition: u32,
    lag: u64,
    lag_ms: u64,
}

impl From<BrokerStatus> for Status {
    fn from(status: BrokerStatus) -> Status {
        let outages = status.outages.into_iter().map(|outage| Outage {
            topic: outage.topic,
            partition: outage.partition,
            error: outage.error.to_string(),
        });
        Status {
            version: status.version,
            uptime_ms: report::millis(status.uptime),
            data_dir: status.data_dir,
            free_bytes: status.free_bytes,
            disk: status.disk.as_str(),
            stored_bytes: status.stored_bytes,
            oldest_transaction: status.oldest_transaction.as_ref().map(Into::into),
            certificate_error: status.certificate_error,
            topics: status.topics,
            partitions: status.partitions,
            groups: status.groups,
            out_of_service: outages.collect(),
            worst_lag: status.worst_lag.map(|lag| Lag {
                group: lag.group,
                topic: lag.topic,
                partition: lag.partition,
                lag: lag.lag,
                lag_ms: report::millis(lag.lag_time),
            }),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let worst_lag = self.worst_lag.as_ref().map_or("none".to_owned(), Lag::to_string);
        let warning = match self.disk {
            "low" => " (running low)",
            "full" => " (full: records are refused)",
            _ => "",
        };
        let oldest =
            self.oldest_transaction.as_ref().map_or("none".to_owned(), txn::Summary::to_string);
        Table::default()
            .row(&[&"Version", &self.version])
            .row(&[&"Uptime", &human::duration(Duration::from_millis(self.uptime_ms))])
            .row(&[&"Data folder", &self.data_dir])
            .row(&[&"Stored", &human::bytes(self.stored_bytes)])
            .row(&[&"Free disk", &(human::bytes(self.free_bytes) + warning)])
            .row(&[&"Topics", &self.topics])
            .row(&[&"Partitions", &self.partitions])
            .row(&[&"Out of service", &self.out_of_service.len()])
            .row(&[&"Groups", &self.groups])
            .row(&[&"Worst lag", &worst_lag])
            .row(&[&"Oldest open txn", &oldest])
            .fmt(f)?;
        if let Some(error) = &self.certificate_error {
            write!(f, "\nTLS error: {error}\n")?;
        }
        if self.out_of_service.is_empty() {
            return Ok(());
        }
        let mut outages = Table::with_header(&["TOPIC", "PARTITION", "OUT OF SERVICE BECAUSE"]);
        for outage in &self.out_of_service {
            outages.row(&[&outage.topic, &outage.partition, &outage.error]);
        }
        write!(f, "\n{outages}")
    }
}

impl fmt::Display for Lag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Lag { group, topic, partition, .. } = self;
        let time = human::duration(Duration::from_millis(self.lag_ms));
        let records = human::count(self.lag, "record");
        write!(f, "{time} ({records}): group {group:?} on {topic:?} partition {partition}")
    }
}
