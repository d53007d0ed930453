//! Reading a page of records, with a long poll.

use std::ops::RangeInclusive;
use std::time::Duration;

use tidelog_config::units::parse_duration;
use tidelog_protocol::Result;
use tokio::time::Instant;

use super::page::PageFormat;
use super::read_query::{ReadQuery, Transport};
use super::reader::PageReader;
use super::reply::{Reply, invalid, prepaid};
use super::request::{Caller, Name, Query};

const MAX_WAIT: Duration = Duration::from_secs(300);

fn within<T: PartialOrd + std::fmt::Display>(
    name: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<T> {
    let outside = || invalid(format!("`{name}` must be from {} to {}", range.start(), range.end()));
    Some(value).filter(|it| range.contains(it)).ok_or_else(outside)
}

pub async fn page(caller: Caller, Name(topic): Name, Query(query): Query<ReadQuery>) -> Reply {
    query.check_is_for(Transport::Page)?;
    let format = PageFormat {
        as_events: false,
        max_records: within("limit", query.limit.unwrap_or(100), 1..=10_000)?,
        max_bytes: within("max_bytes", query.max_bytes.unwrap_or(1 << 20), 1..=16 << 20)?,
    };
    let wait = query.wait.as_deref().map(parse_duration).transpose();
    let wait = wait.map_err(|why| invalid(format!("`wait` cannot be used: {why}")))?;
    let deadline = Instant::now() + wait.unwrap_or_default().min(MAX_WAIT);
    let mut reader = PageReader::open(&caller, &topic, query).await?;
    let (page, permit) = reader.next(format, deadline).await?;
    let json = page.into_json(&reader.state.outages, false);
    Ok(prepaid("application/json", permit.attach_to_buffer(json)))
}
