//! Makes the topic `orders`, and sends it a few records.
//!
//! The broker's address is the first argument, or else `127.0.0.1:7470`.

use tidelog_client::{Client, NewRecord, NewTopic, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7470".into());
    let client = Client::connect(address).await?;
    client.admin().create_topic(NewTopic::new("orders").partitions(3).if_not_exists(true)).await?;

    // Sending everything before waiting for anything lets records share a batch and a sync.
    let producer = client.producer();
    let mut deliveries = Vec::new();
    for (customer, order) in [("a", "two teas"), ("b", "a scone"), ("a", "the bill")] {
        let record = NewRecord::new("orders").key(customer).value(order);
        deliveries.push((order, producer.send(record).await?));
    }
    for (order, delivery) in deliveries {
        let stored = delivery.await?;
        println!("{order}: partition {}, offset {}", stored.partition, stored.offset);
    }
    producer.close().await
}
