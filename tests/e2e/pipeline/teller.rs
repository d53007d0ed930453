//! A worker process, which turns each transfer into a debit and a credit. It is this test program,
//! started again with nothing but [`work`] to run.

use std::time::Duration;

use tidelog_client::{
    Client, Commits, Consumer, ErrorKind, NewRecord, Record, Result, TransactionalProducer,
};
use tokio::time::{Instant, timeout_at};

use super::{CREDITS, DEBITS, GROUP, TRANSFERS};
use crate::harness::{Command, Running};

const SESSION_TIMEOUT: Duration = Duration::from_secs(1);
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(2);
const COMMIT_INTERVAL: Duration = Duration::from_millis(30);

pub fn start(addresses: &str, index: usize) -> Running {
    let args = ["--exact", "pipeline::teller::work", "--ignored", "--nocapture"];
    Command::of(std::env::current_exe().unwrap(), &args)
        .env("TELLER_BROKER", addresses)
        .env("TELLER_ID", format!("teller-{index}"))
        .spawn()
}

#[tokio::test]
#[ignore = "the pipeline's test runs it as a worker"]
async fn work() -> Result<()> {
    let [Ok(address), Ok(id)] = ["TELLER_BROKER", "TELLER_ID"].map(std::env::var) else {
        return Ok(());
    };
    // Its input ends with the test, however that ends.
    std::thread::spawn(|| {
        std::io::stdin().lines().count();
        std::process::exit(0)
    });
    let client = loop {
        match Client::connect(address.clone()).await {
            Ok(client) => break client,
            Err(_) => tokio::time::sleep(COMMIT_INTERVAL).await,
        }
    };
    let builder = client.producer_builder().transaction_timeout(TRANSACTION_TIMEOUT);
    let mut producer = builder.transactional(&id).await?;
    let member = client.consumer().subscribe(TRANSFERS).group(GROUP);
    let member = member.client_name(std::process::id().to_string());
    // One takes its own place back after a kill, and the others' partitions move.
    let member = if id == "teller-0" { member.static_id(id) } else { member };
    let member = member.session_timeout(SESSION_TIMEOUT).commits(Commits::InTransaction);
    let mut consumer = member.build().await?;
    loop {
        let first = consumer.next().await.expect("the topic has no end")?;
        match post(&mut producer, &mut consumer, first).await {
            Err(error) if error.kind() == ErrorKind::TransactionAborted => eprintln!("{error}"),
            outcome => outcome?,
        }
    }
}

async fn post(
    producer: &mut TransactionalProducer,
    consumer: &mut Consumer,
    mut transfer: Record,
) -> Result<()> {
    let transaction = producer.begin_with(consumer).await?;
    let deadline = Instant::now() + COMMIT_INTERVAL;
    loop {
        let number = transfer.value().expect("a transfer has a number");
        for topic in [DEBITS, CREDITS] {
            transaction.send(NewRecord::new(topic).key(number).value(number)).await?;
        }
        if Instant::now() < deadline
            && let Ok(Some(next)) = timeout_at(deadline, consumer.next()).await
        {
            transfer = next?;
        } else {
            return transaction.commit().await;
        }
    }
}
