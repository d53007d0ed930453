//! `tidelog status`. It succeeds whenever the broker answers, even if the broker reports problems.

use anyhow::Result;
use serde_json::{Value, json};
use tidelog_client::{BrokerStatus, ClusterStatus, DiskState, Lag};

use crate::connection::Connection;
use crate::report::{self, Printer, Table, human};
use crate::{cluster, txn};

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
    let client = args.connection.connect().await?;
    let admin = client.admin();
    let status = admin.status().await?;
    let cluster = if client.is_clustered() { Some(admin.cluster_status().await?) } else { None };
    let mut json = to_json(&status);
    cluster.iter().for_each(|it| json["cluster"] = cluster::status::to_json(it));
    args.printer.print(json, to_text(&status, cluster.as_ref()))
}

fn to_json(status: &BrokerStatus) -> Value {
    let outages = status.outages.iter().map(
        |it| json!({ "topic": it.topic, "partition": it.partition, "error": it.error.to_string() }),
    );
    json!({
        "version": status.version,
        "uptime_ms": report::millis(status.uptime),
        "data_dir": status.data_dir,
        "free_bytes": status.free_bytes,
        "disk": status.disk.as_str(),
        "stored_bytes": status.stored_bytes,
        "topics": status.topics,
        "partitions": status.partitions,
        "groups": status.groups,
        "out_of_service": Value::from_iter(outages),
        "worst_lag": status.worst_lag.as_ref().map(|worst| json!({
            "group": worst.group,
            "topic": worst.topic,
            "partition": worst.partition,
            "lag": worst.lag,
            "lag_ms": report::millis(worst.lag_time),
        })),
        "oldest_transaction": status.oldest_transaction.as_ref().map(txn::to_json),
        "certificate_error": status.certificate_error,
    })
}

fn to_text(status: &BrokerStatus, cluster: Option<&ClusterStatus>) -> String {
    let worst_lag =
        status.worst_lag.as_ref().map(|Lag { group, topic, partition, lag, lag_time, .. }| {
            let (time, records) = (human::duration(*lag_time), human::count(*lag, "record"));
            format!("{time} ({records}): group {group:?} on {topic:?} partition {partition}")
        });
    let oldest = status.oldest_transaction.as_ref().map(|oldest| {
        let open = human::duration(txn::open_for(oldest).unwrap_or_default());
        format!("{open}: {:?}, which is {}", oldest.id, oldest.state.as_str())
    });
    let warning = match status.disk {
        DiskState::Low => " (running low)",
        DiskState::Full => " (full: records are refused)",
        _ => "",
    };
    let mut text = Table::default()
        .row(&[&"Version", &status.version])
        .row(&[&"Uptime", &human::duration(status.uptime)])
        .row(&[&"Data folder", &status.data_dir])
        .row(&[&"Stored", &human::bytes(status.stored_bytes)])
        .row(&[&"Free disk", &(human::bytes(status.free_bytes) + warning)])
        .row(&[&"Topics", &status.topics])
        .row(&[&"Partitions", &status.partitions])
        .row(&[&"Out of service", &status.outages.len()])
        .row(&[&"Groups", &status.groups])
        .row(&[&"Worst lag", &worst_lag.as_deref().unwrap_or("none")])
        .row(&[&"Oldest open txn", &oldest.as_deref().unwrap_or("none")])
        .to_string();
    if let Some(cluster) = cluster {
        let (node, nodes) = (cluster.answered_by, cluster.nodes.len());
        let state = match cluster::status::problems(cluster) {
            _ if cluster.cut_off => "This node is cut off from the majority".to_owned(),
            Some(problems) => format!("The cluster has {problems}"),
            None => "Every copy is in sync".to_owned(),
        };
        let moves = human::count(cluster.moves.count, "move");
        text += &format!(
            "\nThe disk's figures are those of node {node}, one of {nodes}. {state}, with {moves} under way; see \
             `tidelog cluster status`.\n"
        );
    }
    if let Some(error) = &status.certificate_error {
        text += &format!("\nTLS error: {error}\n");
    }
    let mut outages = Table::with_header(&["TOPIC", "PARTITION", "OUT OF SERVICE BECAUSE"]);
    for outage in &status.outages {
        outages.row(&[&outage.topic, &outage.partition, &outage.error]);
    }
    text + &outages.section()
}
