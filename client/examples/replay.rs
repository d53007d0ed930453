//! Prints the last hour's orders again, without a group.
//!
//! The broker's address is the first argument, or else `127.0.0.1:7470`.

use std::time::{Duration, SystemTime};

use tidelog_client::{Client, Position, Result, Source};

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7470".into());
    let client = Client::connect(address).await?;

    let an_hour_ago = Position::EventTime((SystemTime::now() - Duration::from_secs(3600)).into());
    let source = Source::topic("orders").start_at(an_hour_ago).until(Position::End);
    let mut consumer = client.consumer().subscribe(source).build().await?;
    while let Some(record) = consumer.next().await {
        let record = record?;
        let order = String::from_utf8_lossy(record.value().unwrap_or_default());
        println!("{}/{}: {order}", record.partition(), record.offset());
    }
    Ok(())
}
