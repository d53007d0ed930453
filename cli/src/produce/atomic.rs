//! Producing in one transaction, which is committed only if the whole input has been stored.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tidelog_client::{ErrorKind, ProducerBuilder, Transaction};
use tokio::time::timeout;

use super::args::{Args, TransactionFlags};
use super::session::{self, Job, Outcome};
use crate::exit;
use crate::report::human;
use crate::signals::Signals;

/// How long to wait for the broker to release the transactional id.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(job: Job, args: &Args, builder: ProducerBuilder) -> Result<()> {
    let (TransactionFlags { txn_timeout, txn_id, .. }, topic) = (&args.transaction, &args.topic);
    let new_id = || format!("tidelog-produce-{}-{:08x}", std::process::id(), fastrand::u32(..));
    let builder = txn_timeout.iter().copied().fold(builder, ProducerBuilder::transaction_timeout);
    let mut producer = builder.transactional(txn_id.clone().unwrap_or_else(new_id)).await?;
    let outcome = store(job, args, producer.begin().await?).await;
    // If this fails, the broker's timeouts do the same later.
    let _ = timeout(CLOSE_TIMEOUT, producer.close()).await;
    let records = match outcome {
        Ok(records) => human::count(records, "record"),
        Err(Failure::InDoubt(error)) => {
            bail!("{error:#}\ntopic {topic:?} has all of the input or none of it")
        }
        Err(Failure::Definite(error)) => bail!("{error:#}\nstored nothing in topic {topic:?}"),
    };
    exit::note(format_args!("stored {records} in topic {topic:?}"));
    Ok(())
}

enum Failure {
    Definite(anyhow::Error),
    InDoubt(anyhow::Error),
}

/// Returns how many records were committed.
async fn store(job: Job, args: &Args, transaction: Transaction<'_>) -> Result<u64, Failure> {
    let name = job.source.name.clone();
    let why = match session::run(job, args, &transaction).await {
        Ok(Ok(Outcome::InputEnded)) => return commit(transaction).await,
        Ok(Ok(Outcome::Interrupted { .. })) => anyhow!("interrupted"),
        Ok(Err(error)) => anyhow!("{name}, {error:#}"),
        Err(error) => error,
    };
    Err(Failure::Definite(why))
}

async fn commit(transaction: Transaction<'_>) -> Result<u64, Failure> {
    let (records, signals) =
        (transaction.tally().stored, Signals::listen().map_err(Failure::Definite)?);
    tokio::select! {
        outcome = transaction.commit() => match outcome {
            Ok(()) => Ok(records),
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => Err(Failure::InDoubt(error.into())),
            Err(error) => Err(Failure::Definite(error.into())),
        },
        () = signals.run_out() => Err(Failure::InDoubt(anyhow!("gave up waiting for the commit"))),
    }
}
