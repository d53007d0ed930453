//! `tidelog group describe`. A partition that is out of service has no figures, which is a
//! partial failure: the rest is printed, and the status is 1.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tidelog_client::{GroupDescription, Member, Progress, TopicPartition};

use crate::connection::Connection;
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

pub async fn run(args: Args, connection: &Connection, printer: Printer) -> Result<()> {
    let GroupDescription { name, state, members, progress, .. } =
        connection.connect().await?.admin().describe_group(&args.group).await?;
    printer.print(&Description {
        name: &name,
        state: state.as_str(),
        members: members.iter().map(MemberRow::from).collect(),
        lag: progress.iter().map(|it| it.error.is_none().then_some(it.lag)).sum(),
        offsets: progress.iter().map(Row::from).collect(),
    })?;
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

#[derive(Serialize)]
struct Description<'a> {
    name: &'a str,
    state: &'static str,
    members: Vec<MemberRow<'a>>,
    /// Unknown while any partition is out of service.
    lag: Option<u64>,
    offsets: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct MemberRow<'a> {
    id: &'a str,
    static_id: Option<&'a str>,
    client_name: &'a str,
    address: &'a str,
    away: bool,
    topics: &'a [String],
    patterns: &'a [String],
    partitions: Vec<Partition<'a>>,
    finishing: Vec<Partition<'a>>,
}

#[derive(Serialize)]
struct Partition<'a> {
    topic: &'a str,
    partition: u32,
}

impl<'a> From<&'a Member> for MemberRow<'a> {
    fn from(member: &'a Member) -> MemberRow<'a> {
        let partition =
            |it: &'a TopicPartition| Partition { topic: &it.topic, partition: it.partition };
        MemberRow {
            id: &member.id,
            static_id: member.static_id.as_deref(),
            client_name: &member.client_name,
            address: &member.address,
            away: member.away,
            topics: &member.topics,
            patterns: &member.patterns,
            partitions: member.partitions.iter().map(partition).collect(),
            finishing: member.finishing.iter().map(partition).collect(),
        }
    }
}

impl MemberRow<'_> {
    /// What the tables call it: its static id, or enough of its id to tell it from the others.
    fn label(&self) -> &str {
        let is_uuid = self.id.len() == 36 && self.id.as_bytes()[8] == b'-';
        self.static_id.unwrap_or(if is_uuid { &self.id[..8] } else { self.id })
    }

    fn state(&self) -> String {
        match self.finishing.len() {
            _ if self.away => "away".to_owned(),
            0 => "reading".to_owned(),
            count => format!("giving up {count}"),
        }
    }
}

#[derive(Serialize)]
struct Row<'a> {
    topic: &'a str,
    partition: u32,
    committed: Option<u64>,
    commit_time: Option<i64>,
    metadata: &'a str,
    member: Option<&'a str>,
    start_offset: Option<u64>,
    end_offset: Option<u64>,
    lag: Option<u64>,
    lag_ms: Option<u64>,
    expires_in_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl<'a> From<&'a Progress> for Row<'a> {
    fn from(progress: &'a Progress) -> Row<'a> {
        let (bookmark, error) = (progress.bookmark.as_ref(), &progress.error);
        let known = |figure| error.is_none().then_some(figure);
        Row {
            topic: &progress.topic,
            partition: progress.partition,
            committed: bookmark.map(|it| it.offset.0),
            commit_time: bookmark.map(|it| it.commit_time.0),
            metadata: bookmark.map_or("", |it| &it.metadata),
            member: progress.member.as_deref(),
            start_offset: known(progress.start_offset.0),
            end_offset: known(progress.end_offset.0),
            lag: known(progress.lag),
            lag_ms: known(report::millis(progress.lag_time)),
            expires_in_ms: progress.expires_in.map(report::millis),
            error: error.as_ref().map(ToString::to_string),
        }
    }
}

impl fmt::Display for Description<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lag = self.lag.map_or("unknown".to_owned(), |lag| lag.to_string());
        let mut group = Table::default();
        group.row(&[&"Group", &self.name]).row(&[&"State", &self.state]).row(&[&"Lag", &lag]);
        writeln!(f, "{group}")?;

        let mut members =
            Table::with_header(&["MEMBER", "CLIENT", "ADDRESS", "PARTITIONS", "STATE"]);
        let mut labels = BTreeMap::new();
        for it in &self.members {
            members.row(&[
                &it.label(),
                &it.client_name,
                &it.address,
                &it.partitions.len(),
                &it.state(),
            ]);
            labels.insert(it.id, it.label());
        }
        if !labels.is_empty() {
            writeln!(f, "{members}")?;
        }

        let mut offsets = Table::with_header(&[
            "TOPIC",
            "PARTITION",
            "COMMITTED",
            "END",
            "LAG",
            "LAG-TIME",
            "MEMBER",
        ]);
        for row in &self.offsets {
            let [committed, end, lag] = [row.committed, row.end_offset, row.lag].map(optional);
            let time = optional(row.lag_ms.map(Duration::from_millis).map(human::duration));
            let member = optional(row.member.and_then(|id| labels.get(id)));
            offsets.row(&[&row.topic, &row.partition, &committed, &end, &lag, &time, &member]);
        }
        offsets.fmt(f)
    }
}
