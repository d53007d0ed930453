//! Prints the orders that the group `billing` has not seen yet, and moves its bookmarks past them.
//!
//! The broker's address is the first argument, or else `127.0.0.1:7470`.

use tidelog_client::{Client, Position, Result, Source};

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7470".into());
    let client = Client::connect(address).await?;

    let so_far = Source::topic("orders").until(Position::End);
    let mut consumer = client.consumer().subscribe(so_far).group("billing").build().await?;
    while let Some(record) = consumer.next().await {
        let record = record?;
        println!("{}", String::from_utf8_lossy(record.value().unwrap_or_default()));
        record.done();
    }
    consumer.close().await
}
