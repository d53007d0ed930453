//! `tidelog queue work`. It takes no more jobs than it can start at once, so none waits here with its
//! lease running.

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tidelog_client::{Client, ErrorKind, Job, Queue, Retry};
use tokio::process::Child;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use super::command;
use crate::consume::format::Format;
use crate::exit;
use crate::signals::Signals;

/// How many records are printed and accepted together.
const PRINTED_TOGETHER: u64 = 500;
/// One wait for jobs is this short, since an interruption lets it end first. Otherwise a record could be
/// leased to a worker that has gone, and would lose an attempt.
const MAX_WAIT: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog queue work mailer -e
  tidelog queue work mailer -j 8 -- ./send-mail --from shop

A command gets the record's value on standard input, and TIDELOG_JOB_TOPIC, _PARTITION, _OFFSET, _KEY
and _ATTEMPT in its environment. Exit status 0 accepts the record, and any other releases it.")]
pub struct Args {
    /// The queue
    name: String,
    /// Stop after this many deliveries
    #[arg(short = 'n', long, value_name = "COUNT")]
    count: Option<u64>,
    /// Stop once nothing is waiting, delayed or in flight
    #[arg(short, long)]
    exit: bool,
    /// How many commands to run at a time
    #[arg(short = 'j', long, value_name = "WORKERS", default_value = "1", value_parser = clap::value_parser!(u16).range(1..=1000))]
    workers: u16,
    #[command(flatten)]
    format: Format,
    /// What to run for each record [default: print the record, and accept it]
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["format", "json"])]
    command: Vec<OsString>,
}

pub async fn run(args: Args, client: &Client) -> Result<()> {
    let (mut running, patience) = (JoinSet::new(), Signals::listen()?.run_out());
    let work = async {
        // Whatever has ended the loop, the commands that have begun are left to finish.
        let mut outcome = take_jobs(&args, client, &mut running).await;
        while let Some(ended) = running.join_next().await {
            outcome = outcome.and(ended?);
        }
        outcome
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        () = patience => Err(anyhow!("gave up on a clean end; the jobs in hand come again when their leases run out")),
    };
    running.shutdown().await;
    outcome
}

async fn take_jobs(args: &Args, client: &Client, running: &mut JoinSet<Result<()>>) -> Result<()> {
    let (queue, mut signals) = (client.queue(&args.name), Signals::listen()?);
    let (mut left, mut max_wait) = (args.count.unwrap_or(u64::MAX), Duration::ZERO);
    // Until the command has been seen to start, a mistake in its name costs only one record an attempt.
    let mut workers = if args.command.is_empty() { PRINTED_TOGETHER } else { 1 };
    while left > 0 && signals.next().now_or_never().is_none() {
        while let Some(ended) = running.try_join_next() {
            ended??;
        }
        let free = workers - running.len() as u64;
        if free == 0 {
            running.join_next().await.expect("a command is running")??;
            continue;
        }
        let jobs = queue.receive(free.min(left) as u32, max_wait).await?;
        left -= jobs.len() as u64;
        if args.exit
            && jobs.is_empty()
            && running.is_empty()
            && is_drained(client, &args.name).await?
        {
            break;
        }
        max_wait = if args.exit && !jobs.is_empty() { Duration::ZERO } else { MAX_WAIT };
        if args.command.is_empty() {
            print_and_accept(&queue, &jobs, &args.format).await?;
            continue;
        }
        for job in jobs {
            match command::start(&args.command, &job) {
                Ok(child) => drop(running.spawn(settle_by_exit(child, job))),
                Err(error) => {
                    // The error that ends this worker is the one to report.
                    let _ = job.release(format!("{error:#}")).await;
                    return Err(error);
                }
            }
            workers = args.workers.into();
        }
    }
    Ok(())
}

async fn is_drained(client: &Client, name: &str) -> Result<bool> {
    let queue = client.admin().describe_queue(name).await?;
    match queue.error {
        Some(error) if error.retry() == Retry::Never => Err(error.into()),
        error => Ok(error.is_none() && queue.waiting + queue.delayed + queue.in_flight == 0),
    }
}

/// A record is accepted only once standard output has taken it, and its lease is renewed until then.
async fn print_and_accept(queue: &Queue, jobs: &[Job], format: &Format) -> Result<()> {
    let Some(first) = jobs.first() else { return Ok(()) };
    let mut text = Vec::new();
    jobs.iter().for_each(|job| format.render(job.record(), None, &mut text));
    let mut printing =
        spawn_blocking(move || io::stdout().write_all(&text).and_then(|()| io::stdout().flush()));
    let printed = loop {
        match timeout(first.lease() / 3, &mut printing).await {
            Ok(printed) => break printed?,
            Err(_) => drop(queue.renew_all(jobs).await?),
        }
    };
    if let Err(error) = printed {
        let why = format!("the worker could not print it: {error}");
        join_all(jobs.iter().map(|job| job.release(&why))).await;
        return Err(error.into());
    }
    let lost = queue.accept_all(jobs).await?.len();
    if lost > 0 {
        exit::note(format_args!(
            "warning: the leases on {lost} of the printed records were over, so those may come again"
        ));
    }
    Ok(())
}

async fn settle_by_exit(child: Child, job: Job) -> Result<()> {
    let settled = match job.renewing(command::finish(child, &job)).await {
        Ok(status) => match status? {
            status if status.success() => job.accept().await,
            status => {
                let (attempt, record) = (job.attempt(), job.record());
                let (partition, offset) = (record.partition(), record.offset());
                exit::note(format_args!(
                    "attempt {attempt} at offset {offset} of partition {partition} failed with {status}"
                ));
                job.release(format!("the command failed with {status}")).await
            }
        },
        Err(error) => Err(error),
    };
    match settled {
        Err(error) if error.kind() == ErrorKind::LeaseLost => {
            exit::note(format_args!("warning: {error}"))
        }
        settled => settled?,
    }
    Ok(())
}
