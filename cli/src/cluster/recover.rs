//! `tidelog cluster recover`. It works on a stopped node's files, and talks to no broker.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tidelog_broker::offline::{Folder, Loss, PartitionAtRisk};
use tidelog_server::StoppedNode;

use crate::confirm::Confirm;
use crate::escape;
use crate::report::{Printer, Table, human};

#[derive(clap::Args)]
#[command(after_help = "\
The folder becomes that of a broker on its own. Started with --peer and --seeds, it forms a new cluster,
which empty nodes join. The old cluster's other nodes can never join it.

Examples:
  tidelog cluster recover --data-dir /var/lib/tidelog --dry-run
  tidelog cluster recover --data-dir /var/lib/tidelog")]
pub struct Args {
    /// The data folder of the node that has survived
    #[arg(long, value_name = "DIR", env = "TIDELOG_DATA_DIR", default_value = "./tidelog-data")]
    data_dir: PathBuf,
    /// Only say what may be lost
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirm: Confirm,
}

pub fn run(Args { data_dir, dry_run, confirm }: Args, printer: Printer) -> Result<()> {
    let mut folder = Folder::open(&data_dir)?;
    let node = StoppedNode::read(&data_dir)
        .context("cannot read the node's metadata; try another node")?;
    let node =
        node.with_context(|| format!("{data_dir:?} is not the folder of a node of a cluster"))?;
    let id = node.id;
    folder.belongs_to(&node.metadata, id);
    let at_risk = folder.at_risk(&node.metadata, id);

    let version = node.metadata.version;
    let mut text = describe(id.0, version, node.metadata.logs().count(), &at_risk);
    if !dry_run {
        if !confirm.is_given() {
            io::stderr().write_all(escape::lines(&std::mem::take(&mut text)).as_bytes())?;
        }
        confirm.ask(&format!(
            "take node {id} out of its cluster for good, and give up what only the others have"
        ))?;
        node.leave_cluster(|metadata| anyhow::Ok(folder.recover(metadata)?))
            .context("the recovery did not finish, and can be run again")?;
        text += "Recovered. Start this node as before and the others with empty folders, and restart every client.\n";
    }
    let encode = |PartitionAtRisk { log, loss, others }: &PartitionAtRisk| {
        let others = Vec::from_iter(others.iter().map(|it| it.0));
        json!({ "topic": log.topic, "partition": log.partition, "has_copy": *loss != Loss::All, "others": others })
    };
    let at_risk = Value::from_iter(at_risk.iter().map(encode));
    printer.print(json!({ "node": id.0, "metadata_version": version, "at_risk": at_risk, "dry_run": dry_run }), text)
}

fn describe(node: u32, version: u64, logs: usize, at_risk: &[PartitionAtRisk]) -> String {
    let mut table = Table::with_header(&["TOPIC", "PARTITION", "LOSES", "OTHER COPIES ON"]);
    for PartitionAtRisk { log, loss, others } in at_risk {
        let loss = match loss {
            Loss::All => "everything",
            Loss::Newest => "perhaps its newest records",
        };
        let others = Vec::from_iter(others.iter().map(ToString::to_string)).join(",");
        table.row(&[&log.topic, &log.partition, &loss, &others]);
    }
    let (whole, logs) = (logs - at_risk.len(), human::count(logs as u64, "log"));
    let mut text = format!(
        "Node {node} has version {version} of its cluster's metadata. Of several survivors, the one with the\n\
         highest version was the last to hear from the cluster. This one then had {whole} of {logs} in sync.\n"
    );
    text += &table.section();
    text + "\nWhatever the other nodes went on to do without it is lost as well: records, bookmarks, and changes to\n\
            topics and users. Open transactions are aborted, and one that wrote to a log above may be left in part.\n"
}
