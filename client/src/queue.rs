//! Taking jobs from a queue, and saying what has become of them.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tidelog_proto::v1::{self, Outcome};

use crate::call::{call, required};
use crate::{Client, ErrorKind, Record, Result};

/// The longest that the broker lets one call wait.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// The most jobs that the broker settles in one call.
const MAX_SETTLED: usize = 1000;

/// One worker's way to a queue. Clones are cheap, and any number of workers can share a queue.
///
/// ```no_run
/// # async fn example(client: tidelog_client::Client) -> tidelog_client::Result<()> {
/// # fn send_mail(_: Option<&[u8]>) -> std::io::Result<()> { Ok(()) }
/// let queue = client.queue("mailer");
/// loop {
///     let job = queue.next().await?;
///     let settled = match send_mail(job.record().value()) {
///         Ok(()) => job.accept().await,
///         Err(error) => job.release(error).await,
///     };
///     if let Err(error) = settled {
///         eprintln!("the job may come again: {error}");
///     }
/// }
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Queue {
    client: Client,
    name: Arc<str>,
}

/// One delivery of a record. If it is dropped, the record is delivered again once its lease has run out.
///
/// Each way of settling it fails with [`LeaseLost`](ErrorKind::LeaseLost) if the record has been delivered
/// again, or has been settled before. That can be by this very call, if a failover has made it try twice.
#[derive(Clone, Debug)]
pub struct Job {
    queue: Queue,
    receipt: String,
    attempt: u32,
    lease: Duration,
    record: Record,
}

impl Client {
    /// Works on the queue with this name, which [`Admin::create_queue`](crate::Admin::create_queue) has made.
    pub fn queue(&self, name: &str) -> Queue {
        Queue { client: self.clone(), name: name.into() }
    }
}

impl Queue {
    /// Waits for one job, for as long as that takes.
    pub async fn next(&self) -> Result<Job> {
        loop {
            if let Some(job) = self.receive(1, MAX_WAIT).await?.pop() {
                return Ok(job);
            }
        }
    }

    /// Takes up to `max_jobs`, and at most 1,000. If none is due, it waits up to `max_wait`, and at most
    /// 30 s. The leases of all of them begin at once.
    pub async fn receive(&self, max_jobs: u32, max_wait: Duration) -> Result<Vec<Job>> {
        if max_jobs == 0 {
            return Ok(Vec::new());
        }
        let max_wait = max_wait.min(MAX_WAIT);
        let client = self.client.with_timeout(self.client.timeout() + max_wait);
        let (queue, max_wait_ms) = (self.name.to_string(), max_wait.as_millis() as u32);
        let request = v1::ReceiveRequest { queue, max_jobs, max_wait_ms };
        // The jobs of a reply that is lost come again by themselves, so the call can be repeated.
        let reply = call!(client, Reads, queues.receive(request)).await?;
        let lease = Duration::from_millis(reply.lease_ms);
        let decode = |v1::Job { receipt, attempt, record, topic, partition }| {
            let record =
                Record::alone(topic, String::new(), partition, &required(record, "record")?)?;
            Ok(Job { queue: self.clone(), receipt, attempt, lease, record })
        };
        reply.jobs.into_iter().map(decode).collect()
    }

    /// Accepts many of this queue's jobs with few calls. Returns those whose leases were lost.
    pub async fn accept_all<'a>(&self, jobs: &'a [Job]) -> Result<Vec<&'a Job>> {
        self.settle_all(jobs, Outcome::Accept).await
    }

    /// Like [`Queue::accept_all`], but renews their leases.
    pub async fn renew_all<'a>(&self, jobs: &'a [Job]) -> Result<Vec<&'a Job>> {
        self.settle_all(jobs, Outcome::Renew).await
    }

    async fn settle_all<'a>(&self, jobs: &'a [Job], outcome: Outcome) -> Result<Vec<&'a Job>> {
        let mut lost = Vec::new();
        for jobs in jobs.chunks(MAX_SETTLED) {
            let receipts = self.settle(jobs, outcome, "").await?;
            lost.extend(jobs.iter().filter(|job| receipts.contains(&job.receipt)));
        }
        Ok(lost)
    }

    /// Returns the receipts that no longer hold.
    async fn settle(&self, jobs: &[Job], outcome: Outcome, error: &str) -> Result<Vec<String>> {
        let settlement = |job: &Job| v1::Settlement {
            receipt: job.receipt.clone(),
            outcome: outcome.into(),
            error: error.to_owned(),
        };
        let settlements = jobs.iter().map(settlement).collect();
        let request = v1::SettleRequest { queue: self.name.to_string(), settlements };
        Ok(call!(self.client, Overwrites, queues.settle(request)).await?.lost)
    }
}

impl Job {
    /// The record. One that has been handed back from the dead letters has their topic and offset.
    pub fn record(&self) -> &Record {
        &self.record
    }

    /// Which delivery of the record this is, counted from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// How long the lease lasts from its start, and from each renewal.
    pub fn lease(&self) -> Duration {
        self.lease
    }

    /// Says that the job is done. Once this has succeeded, the record is never delivered again.
    pub async fn accept(&self) -> Result<()> {
        self.settle(Outcome::Accept, "").await
    }

    /// Says that this attempt has failed. The record is delivered again after a pause, or becomes a dead
    /// letter with this `error` if it has had all its attempts.
    pub async fn release(&self, error: impl Display) -> Result<()> {
        self.settle(Outcome::Release, &error.to_string()).await
    }

    /// Makes the record a dead letter with this `error`, without another attempt.
    pub async fn reject(&self, error: impl Display) -> Result<()> {
        self.settle(Outcome::Reject, &error.to_string()).await
    }

    /// Asks for a whole lease again.
    pub async fn renew(&self) -> Result<()> {
        self.settle(Outcome::Renew, "").await
    }

    /// Runs `work`, and renews the lease for as long as that takes. If a renewal fails, `work` is dropped.
    pub async fn renewing<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let renew = async {
            loop {
                tokio::time::sleep(self.lease / 3).await;
                self.renew().await?;
            }
        };
        tokio::select! {
            biased;
            value = work => Ok(value),
            failure = renew => failure,
        }
    }

    async fn settle(&self, outcome: Outcome, error: &str) -> Result<()> {
        if self.queue.settle(std::slice::from_ref(self), outcome, error).await?.is_empty() {
            return Ok(());
        }
        let (record, queue) = (&self.record, &self.queue.name);
        Err(ErrorKind::LeaseLost.because(format!(
            "the lease on offset {} of partition {} in queue {queue:?} is over: it ran out, or the job was settled before",
            record.offset(),
            record.partition()
        )))
    }
}
