//! Looking up a key. It goes in the query, since a browser would not leave `..` in a path.

use base64::prelude::{BASE64_STANDARD, Engine};

use serde::Deserialize;
use tidelog_protocol::batch::Headers;
use tidelog_protocol::json::Shown;

use super::reply::{Reply, encoded, invalid, nothing};
use super::request::{Caller, Name, Query};
use super::sheet::push_record;
use tidelog_broker::Topic;
use tidelog_broker::access::{Access, Direction};
use tidelog_storage::log::Found;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wanted {
    key: Option<String>,
    key_base64: Option<String>,
}

pub async fn show(caller: Caller, Name(name): Name, Query(wanted): Query<Wanted>) -> Reply {
    let key = match (wanted.key, wanted.key_base64) {
        (Some(key), None) => key.into_bytes(),
        (None, Some(text)) => BASE64_STANDARD
            .decode(text)
            .map_err(|_| invalid("`key_base64` is not base64; in a query, + is written %2B"))?,
        _ => return Err(invalid("give either `key` or `key_base64` in the query").into()),
    };
    caller.stop.run_until_cancelled(caller.broker.pace(Direction::Fetch)).await;
    let find = move |broker: &Access| {
        let topic = broker.topic(&name, "")?;
        let found = broker.read(&topic)?.latest(&key)?;
        tidelog_protocol::Result::<_>::Ok(
            found.map(|(partition, it)| encode(&topic, partition, &key, &it)),
        )
    };
    Ok(caller.broker.run(find).await?.map_or_else(|| nothing("the key has no value"), encoded))
}

fn encode(topic: &Topic, partition: u32, key: &[u8], found: &Found) -> Vec<u8> {
    let Found { offset, event_time, append_time, .. } = *found;
    let (key, value, headers) =
        (Some(key), found.value.as_deref(), Headers::from_encoded(&found.headers));
    let mut json = Vec::new();
    let (topic, partition_count) = (topic.def.name(), topic.def.partitions());
    let shown = Shown { topic, partition, offset, event_time, append_time, key, value, headers };
    push_record(&mut json, &shown, partition_count);
    json
}
