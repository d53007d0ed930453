//! `tidelog window`: a stream job of one step, put together from flags.

mod aggregates;
mod args;
mod output;
mod sampler;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tidelog_client::stream::{Input, Job, Summary};
use tidelog_client::{Error, ErrorKind};
use tokio::sync::Notify;

pub use args::Args;

use crate::input::excerpt;
use crate::report::human;
use crate::{exit, signals};
use output::{Columns, Row, SharedStdout};
use sampler::Sampler;

/// The step's name is part of the names of a group's topics, so it must not change.
const STEP: &str = "window";
/// The least time between two lines about late or bad records.
const NOTE_INTERVAL: Duration = Duration::from_secs(10);

pub async fn run(mut args: Args) -> Result<()> {
    args.check()?;
    args.aggregates.dedup();
    let (sampler, stdout) = (Arc::new(Sampler::new(&args)), SharedStdout::new());
    let (unwritable, prints) = (Arc::new(Notify::new()), args.to.is_none());
    let job = args.job().on_trouble(warning_printer()).on_commit({
        let (stdout, unwritable, mut tell) =
            (stdout.clone(), Arc::clone(&unwritable), late_reporter());
        move |summary| {
            if prints && stdout.flush().and_then(|()| stdout.check_reader()).is_err() {
                unwritable.notify_one();
            }
            tell(summary);
        }
    });
    describe(&job, &args, Arc::clone(&sampler), &stdout);

    let client = args.connection.connect().await?;
    let signal = signals::stop_requested()?;
    let stop = async {
        tokio::select! {
            _ = signal => {}
            () = unwritable.notified() => {}
        }
    };
    let outcome = job.run_until(&client, stop).await;
    stdout.flush().context("cannot write to standard output")?;
    report(&outcome.map_err(explain)?, &sampler);
    Ok(())
}

fn describe(job: &Job, args: &Args, sampler: Arc<Sampler>, stdout: &SharedStdout) {
    let input = Input::with(args.source(), move |record| Ok(sampler.take(record)?));
    let input = input.optional_event_time(|(time, ..)| *time).undecodable(args.undecodable());
    let input = args.filter.iter().fold(input, Input::filter);
    let samples = job.read(args.time().into_iter().fold(input, Input::time));
    let grouped = samples.map(|(_, key, sample)| (key, sample)).group_by_key();
    let windows = grouped.window(STEP, args.window(), args.aggregates.aggregate());

    if let Some(topic) = &args.late_to {
        windows.late.flat_map(|sample| sample.record).to(topic, |record| Ok(*record));
    }
    let early = windows.early.map(|window| Row { window, is_early: true });
    let rows = windows.closed.map(|window| Row { window, is_early: false }).merge(early);
    let columns = Columns::new(args);
    match &args.to {
        Some(topic) => rows.to(topic, move |row| Ok(columns.message(row))),
        None => rows.for_each(stdout.printer(columns, args.json)),
    }
}

/// Adds the flags that would help.
fn explain(error: Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::InvalidArgument => exit::usage(error),
        ErrorKind::Undecodable => {
            anyhow!("{error}; to go on past such records, give --skip-bad or --bad-to")
        }
        ErrorKind::LimitReached if error.limit() == Some("max_entries") => {
            anyhow!("{error} (--state-dir, --max-entries)")
        }
        _ => error.into(),
    }
}

/// Prints a warning for each error, but for bad records at most one in each [`NOTE_INTERVAL`].
fn warning_printer() -> impl FnMut(&Error) {
    let mut next = Instant::now();
    move |error| {
        if error.kind() == ErrorKind::Undecodable {
            if Instant::now() < next {
                return;
            }
            next = Instant::now() + NOTE_INTERVAL;
        }
        exit::note(format_args!("warning: {error}"));
    }
}

/// Reports the count of late records now and then, since a command that follows its topic has no
/// final report.
fn late_reporter() -> impl FnMut(&Summary) {
    let (mut told, mut next) = (0, Instant::now() + NOTE_INTERVAL);
    move |summary| {
        if summary.late > told && Instant::now() >= next {
            (told, next) = (summary.late, Instant::now() + NOTE_INTERVAL);
            exit::note(format_args!("{} late so far", were(told)));
        }
    }
}

fn report(summary: &Summary, sampler: &Sampler) {
    for field in sampler.unseen().filter(|_| summary.records > summary.undecodable) {
        exit::note(format_args!("warning: no record had the field {}", excerpt(field)));
    }
    if summary.undecodable > 0 {
        exit::note(format_args!("warning: {} bad, and left out", were(summary.undecodable)));
    }
    if summary.ahead > 0 {
        let ahead = were(summary.ahead);
        exit::note(format_args!("warning: {ahead} dated over an hour ahead, and closed no window"));
    }
    exit::note(format_args!("{} late, of {} read", were(summary.late), summary.records));
}

/// Such as `1 record was` or `2 records were`.
fn were(records: u64) -> String {
    format!("{} {}", human::count(records, "record"), if records == 1 { "was" } else { "were" })
}
