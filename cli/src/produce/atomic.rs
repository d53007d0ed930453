//! Producing in one transaction, which is committed only if the whole input has been stored.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tidelog_client::{Delivery, ErrorKind, NewRecord, ProducerBuilder, Tally, Transaction};
use tokio::time::timeout;

use super::Args;
use super::session::{self, Ending, Job, Sink};
use crate::exit;
use crate::report::human;

/// How long to wait for the broker when only tidying up is left.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[group(id = "transaction")]
pub struct Options {
    /// Store the whole input or none of it, in one transaction
    #[arg(long, conflicts_with = "acks")]
    atomic: bool,

    /// How long that may take [default: the broker's transactions.timeout]
    #[arg(long, value_name = "DURATION", requires = "atomic",
        value_parser = tidelog_config::units::parse_duration)]
    txn_timeout: Option<Duration>,

    /// Its transactional id, so that a second run aborts what a killed one left open [default: a
    /// new one]
    #[arg(long, value_name = "ID", requires = "atomic")]
    txn_id: Option<String>,
}

impl Options {
    pub fn is_on(&self) -> bool {
        self.atomic
    }
}

impl Sink for Transaction<'_> {
    async fn send(&self, record: NewRecord<'_>) -> tidelog_client::Result<Delivery> {
        self.send(record).await
    }

    async fn flush(&self) -> tidelog_client::Result<()> {
        self.flush().await
    }

    fn tally(&self) -> Tally {
        self.tally()
    }
}

pub async fn run(job: Job, args: &Args, builder: ProducerBuilder) -> Result<()> {
    let (Options { txn_timeout, txn_id, .. }, topic) = (&args.atomic, &args.topic);
    let new_id = || format!("tidelog-produce-{}-{:08x}", std::process::id(), fastrand::u32(..));
    let builder = txn_timeout.iter().copied().fold(builder, ProducerBuilder::transaction_timeout);
    let mut producer = builder.transactional(txn_id.clone().unwrap_or_else(new_id)).await?;
    let outcome = store(job, args, producer.begin().await?).await;
    // If this fails, the broker's timeouts do the same later.
    let _ = timeout(PATIENCE, producer.close()).await;
    match outcome {
        Ok(records) => {
            exit::note(format_args!(
                "stored {} in topic {topic:?}",
                human::count(records, "record")
            ));
            Ok(())
        }
        Err(Failure::InDoubt(error)) => {
            bail!("{error:#}\ntopic {topic:?} has all of the input or none of it")
        }
        Err(Failure::Definite(error)) => bail!("{error:#}\nstored nothing in topic {topic:?}"),
    }
}

enum Failure {
    Definite(anyhow::Error),
    InDoubt(anyhow::Error),
}

/// Returns how many records were committed.
async fn store(job: Job, args: &Args, transaction: Transaction<'_>) -> Result<u64, Failure> {
    let name = job.source.name.clone();
    let why = match session::run(job, args, &transaction).await {
        Ok(Ok(Ending::InputEnded)) => return commit(transaction).await,
        Ok(Ok(Ending::Interrupted { .. })) => anyhow!("interrupted"),
        Ok(Err(error)) => anyhow!("{name}, {error:#}"),
        Err(error) => error,
    };
    Err(Failure::Definite(why))
}

async fn commit(transaction: Transaction<'_>) -> Result<u64, Failure> {
    let (records, signals) =
        (transaction.tally().stored, session::Signals::listen().map_err(Failure::Definite)?);
    tokio::select! {
        outcome = transaction.commit() => match outcome {
            Ok(()) => Ok(records),
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => Err(Failure::InDoubt(error.into())),
            Err(error) => Err(Failure::Definite(error.into())),
        },
        () = signals.run_out() => Err(Failure::InDoubt(anyhow!("gave up waiting for the commit"))),
    }
}
