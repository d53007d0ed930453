//! Looking up a key. The key goes in the query, since a browser would not leave `..` in a path.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::Deserialize;
use tidelog_broker::memory::ReplyBudget;
use tidelog_protocol::batch::Headers;
use tidelog_protocol::json::JsonRecord;
use tidelog_storage::log::KeyedRecord;

use super::page::{push_record, record_len};
use super::reply::{Reply, invalid, not_found, prepaid};
use super::request::{Caller, Name, Query};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyQuery {
    key: Option<String>,
    key_base64: Option<String>,
}

pub async fn show(caller: Caller, Name(name): Name, Query(query): Query<KeyQuery>) -> Reply {
    let key = match (query.key, query.key_base64) {
        (Some(key), None) => key.into_bytes(),
        (None, Some(text)) => BASE64_STANDARD
            .decode(text)
            .map_err(|_| invalid("`key_base64` is not base64; in a query, + is written %2B"))?,
        _ => return Err(invalid("give either `key` or `key_base64` in the query").into()),
    };
    let (topic, key) = (caller.access.topic(&name, "")?, Bytes::from(key));
    let (partition_count, wanted) = (topic.def.partitions(), key.clone());
    let encode = move |found: KeyedRecord, partition, budget: &mut ReplyBudget| {
        let KeyedRecord { offset, event_time, append_time, .. } = found;
        let (topic, key) = (&*name, Some(&key[..]));
        let (value, headers) = (found.value.as_deref(), Headers::from_encoded(&found.headers));
        let shown =
            JsonRecord { topic, partition, offset, event_time, append_time, key, value, headers };
        let len = record_len(&shown);
        Ok(budget.spend(len as u64).then(|| {
            let mut json = Vec::with_capacity(len);
            push_record(&mut json, &shown, partition_count);
            json.push(b'\n');
            json
        }))
    };
    Ok(match caller.read_context(false).look_up(topic, wanted, encode).await? {
        Some((json, permit)) => prepaid("application/json", permit.attach_to_buffer(json)),
        None => not_found("the key has no value"),
    })
}
