//! Consumes, transforms and produces, exactly once: each line in `transfers`, such as `alice bob 5`,
//! becomes a debit and a credit in `entries`. Run several copies with different ids, and kill any
//! of them at any time.
//!
//! The arguments are the broker's address, or else `127.0.0.1:7470`, and this copy's id.

use std::time::Duration;

use tidelog_client::{
    Client, Commits, Consumer, ErrorKind, NewRecord, Record, Result, Transaction,
    TransactionalProducer,
};
use tokio::time::{Instant, timeout_at};

const COMMIT_INTERVAL: Duration = Duration::from_millis(100);

#[tokio::main]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let client = Client::connect(arguments.next().unwrap_or("127.0.0.1:7470".into())).await?;
    let id = arguments.next().unwrap_or("teller-1".into());

    // Taking the id aborts whatever this copy's last run left open.
    let mut producer = client.producer_builder().transactional(&id).await?;
    let consumer = client.consumer().subscribe("transfers").group("tellers").static_id(id);
    let mut consumer = consumer.commits(Commits::InTransaction).build().await?;

    while let Some(first) = consumer.next().await {
        match run_transaction(&mut producer, &mut consumer, first?).await {
            // The consumer has gone back, and yields the same transfers again.
            Err(error) if error.kind() == ErrorKind::TransactionAborted => eprintln!("{error}"),
            outcome => outcome?,
        }
    }
    producer.close().await
}

/// Returning early drops the transaction, which aborts it.
async fn run_transaction(
    producer: &mut TransactionalProducer,
    consumer: &mut Consumer,
    first: Record,
) -> Result<()> {
    let transaction = producer.begin_with(consumer).await?;
    let deadline = Instant::now() + COMMIT_INTERVAL;
    post(&transaction, &first).await?;
    while Instant::now() < deadline
        && let Ok(Some(transfer)) = timeout_at(deadline, consumer.next()).await
    {
        post(&transaction, &transfer?).await?;
    }
    transaction.commit().await
}

async fn post(transaction: &Transaction<'_>, transfer: &Record) -> Result<()> {
    let line = String::from_utf8_lossy(transfer.value().unwrap_or_default());
    let [from, to, amount] = line.split(' ').collect::<Vec<_>>()[..] else {
        eprintln!("skipping {line:?}, which is not FROM TO AMOUNT");
        return Ok(());
    };
    let source = format!("{}/{}", transfer.partition(), transfer.offset());
    for (account, sign) in [(from, '-'), (to, '+')] {
        let entry = format!("{sign}{amount} {source}");
        transaction.send(NewRecord::new("entries").key(account).value(&entry)).await?;
    }
    Ok(())
}
