//! `tidelog consume`.
//!
//! A [`Session`] takes records from the broker, renders them in a [`Format`] into an `Output`, and
//! marks those that were written as done, which is what lets a group's bookmarks pass them.

pub mod format;
mod output;
mod partition_counts;
mod session;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use tidelog_client::{Admin, Commits, ConsumerBuilder, Isolation, Offset, Position, Reset, Source};

use crate::connection::Connection;
use crate::position::{Clock, Range};
use crate::{exit, signals};
use format::Format;
use session::{OUTAGE_NOTICE, Session};

#[derive(clap::Args)]
#[command(after_help = r"Examples:
  tidelog consume orders                        # everything, and then follow
  tidelog consume orders -o -10 -e              # the last ten of each partition
  tidelog consume orders -o @-1h:end -f '%k\t%v\n'
  tidelog consume orders -g billing -n 100      # the group's next hundred
  tidelog consume 'orders-.*' -r -g audit       # every such topic, now or later
  tidelog consume orders --filter 'value.total > 100'
  tidelog consume orders -e --json > orders.jsonl")]
pub struct Args {
    /// The topics
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    /// Join this group: share the partitions with its other members, start at its bookmarks, and
    /// move them past what is printed
    #[arg(short, long, conflicts_with = "offset")]
    group: Option<String>,
    /// Read everything from the group's bookmarks, without joining it or moving them
    #[arg(long, requires = "group")]
    peek: bool,
    /// Take each TOPIC as a regular expression for whole names
    #[arg(short, long, requires = "group", conflicts_with_all = ["peek", "exit"])]
    regex: bool,
    /// Keep this member's partitions for a run with the same ID that follows within the session
    /// timeout
    #[arg(long, value_name = "ID", requires = "group", conflicts_with = "peek")]
    static_id: Option<String>,
    /// How long the group waits for this member if it crashes [default: 10s]
    #[arg(long, value_name = "DURATION", requires = "group", conflicts_with = "peek",
          value_parser = tidelog_config::units::parse_duration)]
    session_timeout: Option<Duration>,
    /// Only these partitions, such as 0,1
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    partitions: Vec<u32>,
    /// Where to begin in each partition: start, end, an offset, -N from the end, @TIME or
    /// @-DURATION; FROM:UNTIL also ends before UNTIL. Event times give exactly the records in
    /// that range, in whatever order they were stored
    #[arg(short, long, value_name = "POSITION[:POSITION]", allow_hyphen_values = true)]
    offset: Option<Range>,
    /// The clock that an @ position goes by
    #[arg(long, value_name = "CLOCK", default_value = "event")]
    time: Clock,
    /// End after this many records
    #[arg(short = 'n', long)]
    count: Option<u64>,
    /// End at the topic's present end, instead of following it
    #[arg(short, long)]
    exit: bool,
    /// Only the records that this CEL expression picks, over key, value (as JSON), text, headers,
    /// topic, event_time and append_time
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Also print the records of open and aborted transactions
    #[arg(long)]
    uncommitted: bool,

    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(mut args: Args) -> Result<()> {
    if args.group.is_some() && !args.peek && !args.partitions.is_empty() {
        return Err(exit::usage("a group reads whole topics; drop -p, or add --peek"));
    }
    args.topics.sort();
    args.topics.dedup();
    let client = args.connection.connect().await?;
    let consumer = client.consumer().isolation(args.isolation()).reset(Reset::ToStart);
    let consumer = consumer.on_missed(|missed| exit::note(format_args!("warning: {missed}")));
    let consumer = consumer.filter(args.filter.clone().unwrap_or_default());
    let consumer = consumer.on_missing_path(warn_of_missing);
    let mut consumer = args.in_group(consumer.reconnect_timeout(OUTAGE_NOTICE));
    for topic in &args.topics {
        if args.regex {
            consumer = consumer.subscribe_pattern(topic);
            continue;
        }
        for source in args.sources(&client.admin(), topic).await? {
            consumer = consumer.subscribe(source);
        }
    }
    let has_end =
        args.exit || args.count.is_some() || args.offset.is_some_and(|it| it.until.is_some());
    // Signals are caught before joining, so that a member that is stopped always leaves its group.
    let stop = signals::stop_requested()?;
    let consumer = consumer.build().await?;
    Session::new(consumer, client.admin(), args.format, args.count, has_end)?.run(stop).await
}

impl Args {
    fn isolation(&self) -> Isolation {
        if self.uncommitted { Isolation::Uncommitted } else { Isolation::Committed }
    }

    fn in_group(&self, consumer: ConsumerBuilder) -> ConsumerBuilder {
        let Some(group) = &self.group else { return consumer };
        if self.peek {
            return consumer.group(group).standalone(true).commits(Commits::Manual);
        }
        let name = format!("tidelog consume, pid {}", std::process::id());
        let member = consumer.group(group).client_name(name);
        let member = member.static_id(self.static_id.clone().unwrap_or_default());
        self.session_timeout.into_iter().fold(member, ConsumerBuilder::session_timeout)
    }

    async fn sources(&self, admin: &Admin, topic: &str) -> Result<Vec<Source>> {
        let mut source = Source::topic(topic);
        if let Some(range) = self.offset {
            source = source.start_at(range.from.on(self.time.position()));
        }
        let until =
            self.offset.and_then(|range| range.until).map(|place| place.on(self.time.position()));
        match until.or(self.exit.then_some(Position::End)) {
            // Only a plain offset can lie past the end, and then -e comes first.
            Some(Position::Offset(until)) if self.exit => {
                let mut bounds = BTreeMap::<Offset, Vec<u32>>::new();
                let ends = admin.list_offsets_with(
                    topic,
                    &self.partitions,
                    Position::End,
                    self.isolation(),
                );
                for end in ends.await? {
                    bounds.entry(end.offset.min(until)).or_default().push(end.partition);
                }
                let bounded =
                    |(until, partitions)| source.clone().partitions(partitions).until(until);
                return Ok(bounds.into_iter().map(bounded).collect());
            }
            Some(until) => source = source.until(until),
            None => {}
        }
        Ok(vec![source.partitions(self.partitions.iter().copied())])
    }
}

fn warn_of_missing(path: String) {
    exit::note(format_args!("warning: no record had the field {path}, which the filter names"));
}
