//! A service that handles orders concurrently, at least once each. Run several copies, and they
//! share the partitions. SIGTERM or Ctrl-C stops one cleanly, so that no order is handled twice.
//!
//! The broker's address is the first argument, or else `127.0.0.1:7470`.

use std::error::Error;
use std::time::Duration;

use tidelog_client::{Client, Event, Record};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

const MAX_HANDLERS: usize = 32;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7470".into());
    let client = Client::connect(address).await?;
    let mut consumer = client.consumer().subscribe("orders").group("kitchen").build().await?;

    let mut handlers = JoinSet::new();
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            Some(handled) = handlers.join_next() => handled?,
            Some(event) = consumer.next_event(), if handlers.len() < MAX_HANDLERS => match event? {
                Event::Record(order) => drop(handlers.spawn(handle(order))),
                change => eprintln!("{change:?}"),
            },
        }
    }
    handlers.join_all().await;
    Ok(consumer.close().await?)
}

/// Orders finish in any order. The bookmark passes one only when all before it are done too.
async fn handle(order: Record) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(5..50))).await;
    println!("{}", String::from_utf8_lossy(order.value().unwrap_or_default()));
    order.done();
}
