//! Writes a record as JSON, straight from its batch.

use tidelog_client::Record;
use tidelog_protocol::json::Shown;

/// Appends `record` to `out`, without a line end.
pub fn write(record: &Record, out: &mut Vec<u8>) {
    let shown = Shown {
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
}
