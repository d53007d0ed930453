//! Reads what a consumer that is behind will ask for next, while it works on the reply that it has.

use std::sync::Arc;

use tidelog_broker::access::Access;
use tidelog_broker::{Topic, threads};
use tidelog_protocol::Offset;
use tokio::sync::oneshot;

/// A partition that has more records than a reply had room for.
pub struct NextRead {
    pub topic: Arc<Topic>,
    pub partition: u32,
    pub from: Offset,
    pub max_bytes: u64,
}

/// Starts on as many of `reads` as one reply of `max_bytes` can take. Returns `None` if there are none.
pub fn start(
    access: &Access,
    reads: impl Iterator<Item = NextRead>,
    max_bytes: u64,
) -> Option<oneshot::Receiver<()>> {
    let fitting = reads.scan(max_bytes, |room, read| {
        let max_bytes = read.max_bytes.min(*room);
        *room -= max_bytes;
        (max_bytes > 0).then_some(NextRead { max_bytes, ..read })
    });
    let reads = Vec::from_iter(fitting);
    let access = (!reads.is_empty()).then(|| access.clone())?;
    Some(threads::spawn(move || {
        for NextRead { topic, partition, from, max_bytes } in reads {
            if let Ok(reader) = access.read(&topic) {
                reader.read_ahead(partition, from, max_bytes);
            }
        }
    }))
}
