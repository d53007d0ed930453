//! Writes a record as JSON, straight from its batch.

use tidelog_client::Record;
use tidelog_protocol::json::JsonRecord;

/// Appends `record` to `out`, without a line end. `partition_count` is that of its topic.
pub fn write(record: &Record, partition_count: Option<u32>, out: &mut Vec<u8>) {
    let shown = JsonRecord {
        topic: record.topic(),
        partition: record.partition(),
        offset: record.offset(),
        event_time: record.event_time(),
        append_time: record.append_time(),
        key: record.key(),
        value: record.value(),
        headers: record.headers(),
    };
    shown.write(out);
    if let Some(count) = partition_count {
        assert_eq!(out.pop(), Some(b'}'), "a record is written as an object");
        out.extend_from_slice(br#","partition_count":"#);
        out.extend_from_slice(itoa::Buffer::new().format(count).as_bytes());
        out.push(b'}');
    }
}
