//! The flags of `tidelog window`, and what they mean to a job.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::ArgGroup;
use tidelog_client::stream::{Job, Time, Undecodable, Window};
use tidelog_client::{Position, Reset, Source};
use tidelog_config::units::parse_duration;

use super::aggregates::Aggregates;
use crate::connection::Connection;
use crate::exit;
use crate::input::event_time::Unit;
use crate::position::Range;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Clock {
    /// When the event happened
    Event,
    /// When the broker stored the record
    Append,
    /// When this command read it
    Processing,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("shape").required(true), after_help = "\
Examples:
  tidelog window flights --tumbling 1h --lateness 30m --by origin --mean delay -e
  tidelog window clicks --sliding 5m --every 10s --time append --distinct user
  tidelog window clicks --session 30m --lateness 1m --by key --json
  tidelog window orders --tumbling 1m --lateness 5s --sum total -g takings --to takings")]
pub struct Args {
    /// The topic
    topic: String,
    /// Windows of this size that follow one another
    #[arg(long, value_name = "DURATION", group = "shape", value_parser = parse_duration)]
    tumbling: Option<Duration>,
    /// Windows of this size that overlap
    #[arg(long, value_name = "DURATION", group = "shape", requires = "every", value_parser = parse_duration)]
    sliding: Option<Duration>,
    /// How often a sliding window begins
    #[arg(long, value_name = "DURATION", conflicts_with_all = ["tumbling", "session", "count"],
          value_parser = parse_duration)]
    every: Option<Duration>,
    /// Windows that end at a pause longer than this
    #[arg(long, value_name = "GAP", group = "shape", value_parser = parse_duration)]
    session: Option<Duration>,
    /// Windows of this many records
    #[arg(long, value_name = "RECORDS", group = "shape")]
    count: Option<u64>,
    /// The clock that windows and an @ position go by
    #[arg(long, value_name = "CLOCK", default_value = "event")]
    time: Clock,
    /// Take the event time from this field of the JSON value
    #[arg(long, value_name = "NAME")]
    pub time_field: Option<String>,
    /// The unit of a number in that field [default: seconds or milliseconds, by its size]
    #[arg(long, value_name = "UNIT", requires = "time_field")]
    pub time_unit: Option<Unit>,
    /// How long to wait for records that are out of order; needed with event time
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lateness: Option<Duration>,
    /// Separate windows for each record key, or for each value of a JSON field
    #[arg(long, value_name = "key|FIELD")]
    pub by: Option<String>,
    #[command(flatten)]
    pub aggregates: Aggregates,
    /// Also give the open windows that have changed this often, marked as early
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub early: Option<Duration>,
    /// Where to begin in each partition, unless the group has a bookmark there; FROM:UNTIL also ends before UNTIL
    #[arg(short, long, value_name = "POSITION[:POSITION]", allow_hyphen_values = true)]
    offset: Option<Range>,
    /// Only the records that this CEL expression picks
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    pub filter: Option<String>,
    /// End at the topic's present end. That closes every window, except in a group
    #[arg(short, long)]
    exit: bool,
    /// Print a JSON object for each window
    #[arg(long)]
    pub json: bool,
    /// Run in this group, exactly once: keep the open windows in the broker, and share the work with other copies
    #[arg(short, long, requires = "to")]
    group: Option<String>,
    /// Write the windows to this topic as JSON, instead of printing them
    #[arg(long, value_name = "TOPIC")]
    pub to: Option<String>,
    /// Copy the late records to this topic
    #[arg(long, value_name = "TOPIC")]
    pub late_to: Option<String>,
    /// Pass over the records whose fields cannot be read, instead of stopping
    #[arg(long)]
    skip_bad: bool,
    /// Copy those records to this topic, instead of stopping
    #[arg(long, value_name = "TOPIC", conflicts_with = "skip_bad")]
    bad_to: Option<String>,
    /// How long a silent partition holds the others back
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    idle: Duration,
    /// Let a run with the same ID take this one's place at once after a crash
    #[arg(long, value_name = "ID", requires = "group")]
    static_id: Option<String>,
    /// How long the group waits for this copy if it crashes [default: 10s]
    #[arg(long, value_name = "DURATION", requires = "group", value_parser = parse_duration)]
    session_timeout: Option<Duration>,
    /// How many copies can share the windows, set at the group's first run [default: the topic's partitions]
    #[arg(long, value_name = "COUNT", requires = "group", value_parser = clap::value_parser!(u32).range(1..))]
    shards: Option<u32>,
    /// The most open windows to keep in memory [default: 5000000]
    #[arg(long, value_name = "COUNT")]
    max_entries: Option<usize>,
    /// Keep the windows beyond that in this folder, instead of failing
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    pub connection: Connection,
}

impl Args {
    pub fn check(&self) -> Result<()> {
        let outputs = [&self.to, &self.late_to, &self.bad_to];
        let mistake = if outputs.into_iter().flatten().any(|topic| *topic == self.topic) {
            "the command would read what it writes; name another topic to write to"
        } else if self.time != Clock::Event && self.time_field.is_some() {
            "--time-field gives an event time; drop it, or drop --time"
        } else if self.time().is_none() && self.count.is_none() {
            "windows by event time need --lateness, which says how long to wait for records that are out of \
             order; give one such as 30s, or 0s, or use --time append"
        } else {
            if self.time != Clock::Event && self.lateness.is_some_and(|it| !it.is_zero()) {
                exit::note(
                    "warning: only event time can be out of order, so --lateness has no effect",
                );
            }
            return Ok(());
        };
        Err(exit::usage(mistake))
    }

    pub fn time(&self) -> Option<Time> {
        match self.time {
            Clock::Event => self.lateness.map(Time::event),
            Clock::Append => Some(Time::Append),
            Clock::Processing => Some(Time::Processing),
        }
    }

    pub fn window(&self) -> Window {
        let sliding =
            self.sliding.zip(self.every).map(|(size, every)| Window::sliding(size, every));
        let window = (self.tumbling.map(Window::tumbling).or(sliding))
            .or(self.session.map(Window::session))
            .or(self.count.map(Window::count))
            .expect("clap requires one of them");
        self.early.into_iter().fold(window, Window::early_every)
    }

    pub fn source(&self) -> Source {
        let clock =
            if self.time == Clock::Event { Position::EventTime } else { Position::AppendTime };
        let from = self.offset.map(|range| range.from.on(clock));
        let until = self.offset.and_then(|range| range.until).map(|place| place.on(clock));
        let source = from.into_iter().fold(Source::topic(&self.topic), Source::start_at);
        until.or(self.exit.then_some(Position::End)).into_iter().fold(source, Source::until)
    }

    pub fn undecodable(&self) -> Undecodable {
        match &self.bad_to {
            Some(topic) => Undecodable::SendTo(topic.clone()),
            None if self.skip_bad => Undecodable::Skip,
            None => Undecodable::Stop,
        }
    }

    pub fn job(&self) -> Job {
        let job = Job::new().revision(self.revision()).reset(Reset::ToStart).idle_after(self.idle);

        let job = self.group.iter().fold(job, Job::group);
        let job = self.static_id.iter().fold(job, Job::static_id);
        let job = self.session_timeout.into_iter().fold(job, Job::session_timeout);
        let job = self.shards.into_iter().fold(job, Job::shards);
        let job = self.max_entries.into_iter().fold(job, Job::max_entries);
        self.state_dir.iter().fold(job, Job::state_dir)
    }

    /// The flags that a group's state depends on besides its windows. This text is stored with the
    /// state and compared at each start, so its wording must not change.
    fn revision(&self) -> String {
        let unit = self.time_unit.and_then(|it| clap::ValueEnum::to_possible_value(&it));
        let flags = [
            ("by", self.by.as_deref()),
            ("time-field", self.time_field.as_deref()),
            ("time-unit", unit.as_ref().map(|it| it.get_name())),
        ];
        let given = flags.into_iter().filter_map(|(flag, value)| Some((flag, value?)));
        let flags =
            given.chain(self.aggregates.flags()).map(|(flag, value)| format!("--{flag} {value}"));
        Vec::from_iter(flags).join(" ")
    }
}
