//! `tidelog topic alter`. It first makes a dry run, and asks if the change would do something that
//! cannot be undone.

use anyhow::Result;
use clap::ArgGroup;
use tidelog_client::{Admin, AlteredTopic, Topic, TopicChange};
use tidelog_config::units::format_duration;

use super::settings::{POLICY, SettingFlags, TTL, ttl_in_force};
use super::summary;
use crate::confirm::Confirm;
use crate::exit;
use crate::report::{Printer, human};

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("change")
        .args(["partitions", "replicas", "ttl", "config", "unset"])
        .required(true)
        .multiple(true),
    after_help = "\
Examples:
  tidelog topic alter orders -p 12
  tidelog topic alter orders -r 3
  tidelog topic alter orders --ttl 1h --yes
  tidelog topic alter orders -c retention.bytes=10GiB --unset segment.bytes"
)]
pub struct Args {
    /// The topic
    name: String,
    /// The new number of partitions, which can only grow
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    partitions: Option<u32>,
    /// The new number of copies of each partition; a lower one deletes copies
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    replicas: Option<u32>,
    #[command(flatten)]
    settings: SettingFlags,
    /// Return a setting to its default; may be repeated
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
    #[command(flatten)]
    confirm: Confirm,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let before = admin.topic(&args.name).await?;
    let change = args.change_to(&before)?;
    if !args.confirm.is_given() {
        let preview = admin.alter_topic(&args.name, change.clone().dry_run(true)).await?;
        let mut costs = costs(admin, &before, &preview).await?;
        if !args.settings.name_a_ttl() && !args.unset.iter().any(|key| key == TTL) {
            costs.extend(ttl_taking_effect(&before, &preview.topic));
        }
        if let Some(count) = args.replicas {
            costs.extend(copies_deleted(admin, &args.name, count).await?);
        }
        if !costs.is_empty() {
            args.confirm.ask(&costs.join(", and "))?;
        }
    }
    let AlteredTopic { topic, records_removed, .. } = admin.alter_topic(&args.name, change).await?;
    let removed = match records_removed {
        0 => String::new(),
        count => format!(", which removed {}", human::count(count, "record")),
    };
    exit::note(format_args!("altered topic {:?}{removed}", topic.name));
    args.settings.warn_of_ineffective_limits(&topic);
    let json = summary::to_json(&topic, [("records_removed", records_removed.into())]);
    printer.print(json, summary::to_text(&topic))
}

impl Args {
    fn change_to(&self, topic: &Topic) -> Result<TopicChange> {
        let mut change = TopicChange::new();
        if let Some(count) = self.partitions {
            change = change.partitions(count);
        }
        if let Some(count) = self.replicas {
            change = change.replicas(count);
        }
        let keeps_policy = !self.unset.iter().any(|key| key == POLICY);
        let policy = topic.settings.get(POLICY).filter(|_| keeps_policy);
        for (key, value) in self.settings.for_topic(policy.map(String::as_str))? {
            if self.unset.contains(&key) {
                return Err(exit::usage(format!("{key} is both set and unset; give one")));
            }
            change = change.set(key, value);
        }
        Ok(self.unset.iter().fold(change, TopicChange::unset))
    }
}

/// What the change would do that cannot be undone.
async fn costs(admin: &Admin, before: &Topic, preview: &AlteredTopic) -> Result<Vec<String>> {
    let (name, after) = (&before.name, &preview.topic);
    let mut costs = Vec::new();
    if preview.records_removed > 0 {
        let records = human::count(preview.records_removed, "record");
        costs.push(format!("delete {records} from topic {name:?}"));
    }
    let compacted = human::count(preview.records_compacted, "record");
    if preview.records_unexamined > 0 {
        costs.push(format!(
            "let compaction delete at least {compacted} from topic {name:?}, and any of {} more \
             that were not examined",
            preview.records_unexamined
        ));
    } else if preview.records_compacted > 0 {
        costs.push(format!(
            "let compaction delete {compacted} from topic {name:?}, keeping only the latest for \
             each key"
        ));
    }
    if after.compacted && after.partitions > before.partitions {
        let partitions = admin.describe_topic(name).await?.partitions;
        let records: u64 = partitions.iter().map(|state| state.records).sum();
        costs.push(format!(
            "send keys of the compacted topic {name:?} to other partitions, where their new \
             values cannot replace those in its {}",
            human::count(records, "record")
        ));
    }
    Ok(costs)
}

/// What it would cost to keep only `replicas` copies of each partition.
async fn copies_deleted(admin: &Admin, name: &str, replicas: u32) -> Result<Option<String>> {
    let partitions = admin.describe_topic(name).await?.partitions;
    let most = partitions.iter().map(|state| state.replicas.len()).max().unwrap_or_default();
    Ok((most > replicas as usize).then(|| {
        format!("delete copies of topic {name:?}, keeping {replicas} of each partition's {most}")
    }))
}

/// A policy that gains `delete` puts in force a TTL that had no effect before.
fn ttl_taking_effect(before: &Topic, after: &Topic) -> Option<String> {
    let ttl = ttl_in_force(&after.settings).filter(|_| ttl_in_force(&before.settings).is_none())?;
    Some(format!(
        "give topic {:?} a TTL of {} where it had none (--ttl none keeps its records)",
        after.name,
        format_duration(ttl)
    ))
}
