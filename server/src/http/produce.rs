//! Appending records.

use axum::body::Body;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use serde::Serialize;
use tidelog_broker::access::{Access, Acknowledgement, AppendOptions, Direction};
use tidelog_protocol::{Resource, Result, Right};

use super::media_type::MediaType;
use super::new_records::{Form, Options, parse};
use super::reply::{Reply, invalid, json};
use super::request::{Caller, Name, Query, read_body};

#[derive(Serialize)]
pub struct Produced {
    records: Vec<Stored>,
}

#[derive(Clone, Default, Serialize)]
struct Stored {
    partition: u32,
    offset: u64,
    append_time: i64,
}

pub async fn append(
    caller: Caller,
    Name(topic): Name,
    Query(options): Query<Options>,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    caller.access.require(Right::Write, Resource::Topic, &topic)?;
    if headers.get(CONTENT_ENCODING).is_some_and(|it| it != "identity") {
        return Err(invalid("a body may not be compressed").into());
    }
    let media_type = MediaType::of(&headers);
    let form = media_type.form()?;
    caller.stop.run_until_cancelled(caller.access.pace(Direction::Produce)).await;
    let limit = caller.settings().limits.batch_bytes;
    let (bytes, _permit) =
        read_body(&caller.connection, body, limit, "records, which is limits.batch_bytes,").await?;
    media_type.check_body(&bytes)?;
    Ok(json(store(&caller, topic, bytes, form, options).await?))
}

/// Returns once the records are as durable as the topic promises.
pub async fn store(
    caller: &Caller,
    topic: String,
    bytes: Vec<u8>,
    form: Form,
    options: Options,
) -> Result<Produced> {
    let peer = &caller.connection.peer;
    let (_decoded, _busy) = (peer.acquire_decoded(bytes.len() as u64).await, peer.busy());
    let write = |access: Access| async move {
        let topic = access.topic(&topic, "")?;
        let records = parse(&bytes, form, options, &topic, access.now())?;
        let acknowledgement = Acknowledgement { is_alone: true, ..Acknowledgement::default() };
        let (count, options) =
            (records.count(), AppendOptions { acknowledgement, ..AppendOptions::default() });
        let written = access.write(&topic, None)?.append(records.into_batches(), options).await;
        written.map(|written| (count, written)).map_err(|rejection| rejection.error)
    };
    let (count, written) = caller.access.run_async(write).await?;
    let mut records = vec![Stored::default(); count as usize];
    for (target, appended) in written.committed().await? {
        for (offset, index) in (appended.base_offset.0..).zip(target.indexes) {
            records[index as usize] =
                Stored { partition: target.partition, offset, append_time: appended.append_time.0 };
        }
    }
    Ok(Produced { records })
}
