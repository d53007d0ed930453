//! `tidelog consume`.
//!
//! A [`Session`] takes records from the broker, renders them in a [`Format`] into an `Output`, and
//! has a [`Committer`] store the bookmarks of those that were written.

mod commit;
mod format;
mod output;
mod session;
mod signals;

use std::collections::BTreeMap;

use anyhow::Result;
use tidelog_client::{Admin, Missed, Offset, Position, Reset, Source};

use crate::connection::Connection;
use crate::exit;
use crate::position::{Clock, Range};
use crate::report::human;
use commit::Committer;
use format::{Format, FormatFlags};
use session::Session;

#[derive(clap::Args)]
#[command(after_help = r"Examples:
  tidelog consume orders                        # everything, and then follow
  tidelog consume orders -o -10 -e              # the last ten of each partition
  tidelog consume orders -o @-1h:end -f '%k\t%v\n'
  tidelog consume orders -g billing -n 100      # the group's next hundred
  tidelog consume orders -e --json > orders.jsonl")]
pub struct Args {
    /// The topics
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    /// Start at this group's bookmarks, and move them past what is printed
    #[arg(short, long, conflicts_with = "offset")]
    group: Option<String>,
    /// Leave the group's bookmarks where they are
    #[arg(long, requires = "group")]
    peek: bool,
    /// Only these partitions, such as 0,1
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    partitions: Vec<u32>,
    /// Where to begin in each partition: start, end, an offset, -N from the end, @TIME or
    /// @-DURATION; FROM:UNTIL also ends before UNTIL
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
    #[command(flatten)]
    format: FormatFlags,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(mut args: Args) -> Result<()> {
    let commits = args.group.is_some() && !args.peek;
    if commits && !args.partitions.is_empty() {
        return Err(exit::usage("a group reads whole topics; drop -p, or add --peek"));
    }
    args.topics.sort();
    args.topics.dedup();
    let client = args.connection.connect().await?;
    let mut consumer = client.consumer().reset(Reset::ToStart).on_missed(warn_of);
    if let Some(group) = &args.group {
        consumer = consumer.group(group);
    }
    for topic in &args.topics {
        for source in args.sources(&client.admin(), topic).await? {
            consumer = consumer.subscribe(source);
        }
    }
    let (format, committer) = (Format::for_stdout(args.format), commits.then(Committer::default));
    Session::new(consumer.build().await?, format, committer, args.count)?.run().await
}

impl Args {
    async fn sources(&self, admin: &Admin, topic: &str) -> Result<Vec<Source>> {
        let mut source = Source::topic(topic);
        if let Some(range) = self.offset {
            source = source.start_at(range.from.on(self.time));
        }
        let until = self.offset.and_then(|range| range.until).map(|place| place.on(self.time));
        match until.or(self.exit.then_some(Position::End)) {
            // Only a plain offset can lie past the end, and then -e comes first.
            Some(Position::Offset(until)) if self.exit => {
                let mut bounds = BTreeMap::<Offset, Vec<u32>>::new();
                for end in admin.list_offsets(topic, &self.partitions, Position::End).await? {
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

fn warn_of(Missed { topic, partition, from, offsets, .. }: Missed) {
    exit::note(format_args!(
        "warning: missed {} in partition {partition} of topic {topic:?}, which expired or were \
         trimmed; going on from offset {}",
        human::count(offsets, "offset"),
        from + offsets
    ));
}
