//! The reader that every listener uses: its turns, its waiting, and when it needs a thread.

use futures_util::FutureExt;
use tidelog_protocol::Error;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::*;
use crate::filter::Filter;
use crate::memory::PoolHandle;
use crate::reader::{PartitionCursor, PartitionRead, ReadContext, Reader, Reply, Sent};

/// Takes one record in each turn, and lists the values and the failures in the order that they came.
#[derive(Default)]
struct Values(Vec<String>);

impl Reply for Values {
    const TAKES_REPEATED_TURNS: bool = true;

    fn decodes(&self) -> bool {
        true
    }

    fn max_bytes(&self, _: &PartitionCursor) -> Option<u64> {
        Some(1)
    }

    fn add(&mut self, read: &mut PartitionRead) -> Result<Sent> {
        read.for_each_record(|stored, _| {
            self.0.push(String::from_utf8(stored.record.value.unwrap().to_vec()).unwrap());
            true
        })?;
        Ok(Sent::default())
    }

    fn fail(&mut self, cursor: &PartitionCursor, _: Error) {
        self.0.push(format!("{} failed", cursor.partition));
    }

    fn is_ready(&self) -> bool {
        !self.0.is_empty()
    }
}

/// A reader of every partition of `t` from offset 0, which may use this many blocking threads.
fn reader(rig: &Rig, threads: usize, filter: &str) -> Reader<u32> {
    let context = ReadContext {
        access: rig.access.clone(),
        memory: PoolHandle::unlimited(),
        stop: Default::default(),
        threads: Some(Arc::new(Semaphore::new(threads))),
    };
    let (mut reader, topic) = (Reader::new(context, Filter::parse(filter).unwrap()), rig.get("t"));
    for partition in 0..topic.def.partitions() {
        reader.follow(partition, PartitionCursor::new(topic.clone(), partition, at(0, 0), 0));
    }
    reader
}

async fn read(reader: &mut Reader<u32>, wait: Duration) -> Vec<String> {
    reader.read(Values::default(), Instant::now() + wait).await.0.0
}

#[tokio::test]
async fn a_reader_who_keeps_up_is_woken_and_served_without_a_blocking_thread() {
    let rig = Rig::new(0);
    rig.create("t", 2, &[]);
    let mut reader = reader(&rig, 0, "");
    for (partition, value) in [(1, "a"), (0, "b"), (1, "c")] {
        let mut reading = std::pin::pin!(read(&mut reader, MINUTE));
        assert_eq!(reading.as_mut().now_or_never(), None);
        let written = rig.write("t", partition, value).unwrap();
        assert_eq!(reading.as_mut().now_or_never(), None);
        rig.flush();
        written.committed().await.unwrap();
        assert_eq!(reading.now_or_never().unwrap(), [value]);
    }
}

#[tokio::test]
async fn partitions_take_turns_and_a_damaged_one_fails_alone() {
    let mut rig = Rig::new(0);
    rig.create("t", 3, &[]);
    for (partition, value) in [(0, "a"), (0, "b"), (0, "c"), (1, "damaged"), (2, "d"), (2, "e")] {
        rig.produce("t", partition, value);
    }
    rig.stop();
    rig.start().unwrap();
    rig.damage(rig.get("t").log(1), "damaged");
    let mut reader = reader(&rig, 1, "");
    assert_eq!(read(&mut reader, MINUTE).await, ["a", "1 failed", "d", "b", "e", "c"]);
    assert!(reader.is_at_end() && !reader.follows(&1));
}

#[tokio::test]
async fn a_read_ends_empty_at_its_deadline_having_passed_what_its_filter_leaves_out() {
    let rig = Rig::new(0);
    rig.create("t", 1, &[]);
    rig.produce("t", 0, "unwanted");
    let mut reader = reader(&rig, 1, "text == 'wanted'");
    assert_eq!(read(&mut reader, Duration::from_millis(10)).await, NOTHING);
    assert!(reader.is_at_end());
    rig.produce("t", 0, "wanted");
    assert_eq!(read(&mut reader, MINUTE).await, ["wanted"]);
}
