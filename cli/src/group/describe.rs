//! `tidelog group describe`. A partition that is out of service has no figures, which is a
//! partial failure: the rest is printed, and the status is 1.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};
use tidelog_client::{Admin, GroupDescription, Member, Progress};

use crate::exit::{self, Failures};
use crate::report::{self, Printer, Table, human, optional};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog group describe billing
  tidelog group describe billing --json | jq .lag")]
pub struct Args {
    /// The group
    group: String,
}

pub async fn run(args: Args, admin: &Admin, printer: Printer) -> Result<()> {
    let GroupDescription { name, state, members, progress, .. } =
        admin.describe_group(&args.group).await?;
    // The total is unknown while any partition is out of service.
    let lag: Option<u64> = progress.iter().map(|it| it.error.is_none().then_some(it.lag)).sum();
    let json = json!({
        "name": name,
        "state": state.as_str(),
        "members": Value::from_iter(members.iter().map(member_json)),
        "lag": lag,
        "offsets": Value::from_iter(progress.iter().map(progress_json)),
    });
    let mut facts = Table::default();
    facts.row(&[&"Group", &name]).row(&[&"State", &state.as_str()]);
    facts.row(&[&"Lag", &lag.map_or("unknown".to_owned(), |lag| lag.to_string())]);
    let (member_table, offset_table) = (member_table(&members), offset_table(&progress, &members));
    printer.print(json, format!("{facts}{}\n{offset_table}", member_table.section()))?;
    warn_of_expiry(&name, &progress);
    progress.into_iter().filter_map(|progress| progress.error).collect::<Failures>().finish()
}

/// Warns once for each topic in which an unread record has used up half of its TTL.
fn warn_of_expiry(group: &str, progress: &[Progress]) {
    for topic in progress.chunk_by(|a, b| a.topic == b.topic) {
        let at_risk = topic.iter().filter_map(|it| Some((it.expires_in?, it)));
        let at_risk: Vec<_> = at_risk.filter(|(left, it)| *left <= it.lag_time).collect();
        if let Some((left, worst)) = at_risk.iter().min_by_key(|(left, _)| *left) {
            exit::note(format_args!(
                "warning: in {}, group {group:?} begins to lose unread records of topic {:?} to the \
                 TTL ({} at risk); to gain time: tidelog topic alter {} -c retention.paused=true",
                human::duration(*left),
                worst.topic,
                human::count(at_risk.len() as u64, "partition"),
                worst.topic,
            ));
        }
    }
}

fn member_json(member: &Member) -> Value {
    json!({
        "id": member.id,
        "static_id": member.static_id,
        "client_name": member.client_name,
        "address": member.address,
        "away": member.away,
        "topics": member.topics,
        "patterns": member.patterns,
        "partitions": report::partitions(&member.partitions),
        "finishing": report::partitions(&member.finishing),
    })
}

fn progress_json(progress: &Progress) -> Value {
    let bookmark = progress.bookmark.as_ref();
    let row = json!({
        "topic": progress.topic,
        "partition": progress.partition,
        "committed": bookmark.map(|it| it.offset.0),
        "commit_time": bookmark.map(|it| it.commit_time.0),
        "metadata": bookmark.map_or("", |it| &it.metadata),
        "member": progress.member,
        "start_offset": progress.start_offset.0,
        "end_offset": progress.end_offset.0,
        "lag": progress.lag,
        "lag_ms": report::millis(progress.lag_time),
        "expires_in_ms": progress.expires_in.map(report::millis),
    });
    let figures = ["start_offset", "end_offset", "lag", "lag_ms"];
    report::with_outage(row, progress.error.as_ref(), &figures)
}

/// What the tables call a member: its static id, or enough of its id to tell it from the others.
fn label(Member { id, static_id, .. }: &Member) -> &str {
    let is_uuid = id.len() == 36 && id.as_bytes()[8] == b'-';
    static_id.as_deref().unwrap_or(if is_uuid { &id[..8] } else { id })
}

fn member_table(members: &[Member]) -> Table {
    let mut table = Table::with_header(&["MEMBER", "CLIENT", "ADDRESS", "PARTITIONS", "STATE"]);
    for it in members {
        let state = match it.finishing.len() {
            _ if it.away => "away".to_owned(),
            0 => "reading".to_owned(),
            count => format!("giving up {count}"),
        };
        table.row(&[&label(it), &it.client_name, &it.address, &it.partitions.len(), &state]);
    }
    table
}

fn offset_table(progress: &[Progress], members: &[Member]) -> Table {
    let labels = BTreeMap::from_iter(members.iter().map(|member| (&member.id, label(member))));
    let header = ["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "LAG-TIME", "MEMBER"];
    let mut table = Table::with_header(&header);
    for row in progress {
        let committed = optional(row.bookmark.as_ref().map(|it| it.offset.0));
        let known = Some(row).filter(|row| row.error.is_none());
        let (end, lag) =
            (optional(known.map(|it| it.end_offset.0)), optional(known.map(|it| it.lag)));
        let time = optional(known.map(|it| human::duration(it.lag_time)));
        let member = optional(row.member.as_ref().and_then(|id| labels.get(id)));
        table.row(&[&row.topic, &row.partition, &committed, &end, &lag, &time, &member]);
    }
    table
}
