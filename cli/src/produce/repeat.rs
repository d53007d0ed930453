//! Sends a key's newest record again when an older one has overtaken it, as `newest` explains.
//!
//! The record is read back from the target, so that no value has to be kept in memory.

use std::time::Duration;

use anyhow::Result;
use tidelog_client::{Isolation, NewRecord, Position, Reset, Source};

use super::newest::NewestRecords;
use super::target::Target;
use crate::sink::Sink;

/// Long enough for the broker's clock to reach a later millisecond.
const CLOCK_STEP: Duration = Duration::from_millis(2);
/// How long the broker may be away while records are read back.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns how many records were sent again.
pub async fn overtaken(
    newest: &mut NewestRecords,
    target: &Target,
    producer: &impl Sink,
) -> Result<u64> {
    let (client, topic) = (&target.client, target.topic.name.as_str());
    producer.flush().await?;
    let mut places = newest.take_overtaken().await?;
    places.sort_unstable_by_key(|place| (place.partition, place.offset));
    tokio::time::sleep(CLOCK_STEP).await;

    let mut repeated = 0;
    for places in places.chunk_by(|a, b| a.partition == b.partition) {
        let (first, last) = (places[0], places[places.len() - 1]);
        let source = Source::topic(topic).partitions([first.partition]);
        let source = source.start_at(Position::Offset(first.offset)).until(last.offset + 1);
        // With `--atomic`, the records are in a transaction that is still open.
        let consumer = client.consumer().subscribe(source).isolation(Isolation::Uncommitted);
        let consumer = consumer.reset(Reset::ToStart).reconnect_timeout(RECONNECT_TIMEOUT);
        let mut consumer = consumer.build().await?;
        while let Some(record) = consumer.next().await.transpose()? {
            let is_wanted = places.binary_search_by_key(&record.offset(), |it| it.offset).is_ok();
            let Some(key) = record.key().filter(|_| is_wanted) else { continue };
            let headers: Vec<_> = record.headers().collect();
            let mut again = NewRecord::new(topic).key(key).headers(&headers);
            again.value = record.value();
            let again = again.partition(first.partition).event_time(record.event_time());
            newest.remember_repeat(key, producer.send(again).await?);
            repeated += 1;
        }
    }
    producer.flush().await?;
    Ok(repeated)
}
