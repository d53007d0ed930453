//! A small data folder with a file of every kind, and a check of what a broker serves from it.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use tidelog_config::Settings;
use tidelog_coordinator::catalog::NewTopic;
use tidelog_coordinator::group::{MemberMetadata, Subscription};
use tidelog_coordinator::transaction::{TransactionRef, TxnProtocol};
use tidelog_protocol::batch::Builder;
use tidelog_protocol::{Offset, Position};
use tidelog_storage::disk::sim::Sim;

use crate::testing::TestBroker;
use crate::{NewBookmark, OpenError, ReadFrom, Topic, TxnProducer};

pub const ROOT: &str = "/data";
const BOOKMARK: u64 = 2;

pub struct Sample {
    pub sim: Sim,
    topic: uuid::Uuid,
    /// The values that a committed reader may see, by offset.
    values: BTreeMap<Offset, Vec<u8>>,
}

/// How the sample's broker has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Stopped,
    Killed,
    KilledWithAJournal,
}

impl Sample {
    /// Writes the sample folder, which comes out the same each time.
    pub fn write(ending: Ending) -> Sample {
        let mut sample = Sample { sim: Sim::new(0), topic: Default::default(), values: [].into() };
        let broker = sample.start().unwrap();
        let settings = [("segment.bytes".into(), "20KiB".into())].into();
        let new = NewTopic { name: "t".into(), partitions: Some(1), replicas: None, settings };
        let topic = broker.create_topic(new).unwrap();
        sample.topic = topic.log(0).topic;

        let mut txn_ref =
            broker.acquire_id("id", Duration::from_secs(60), None).unwrap().to_ref("id");
        // The long values fill a segment, and give its index a point.
        for (commits, len) in [(false, 17 << 10), (true, 4 << 10), (false, 10)] {
            sample.values.extend([append(&broker, &topic, None, len)]);
            if ending == Ending::KilledWithAJournal {
                // The first task notices the small appends, and the last lets their logs use the
                // journal.
                for name in ["retention", "journalling", "retention"] {
                    broker.run_task(name).unwrap();
                }
            }
            let record = append(&broker, &topic, Some(&txn_ref), 20);
            sample.values.extend(commits.then_some(record));
            txn_ref = broker
                .end_transaction(&txn_ref, commits, TxnProtocol::Native)
                .unwrap()
                .to_ref("id");
        }
        let (offset, metadata) = (Offset(BOOKMARK), "".into());
        let mark = NewBookmark { topic, partition: 0, offset, epoch: 0, metadata, lease: 0 };
        broker.commit("g", None, vec![mark], None).unwrap().sync().unwrap();
        let metadata = MemberMetadata {
            subscription: Subscription { topics: vec!["t".into()], ..Subscription::default() },
            session_timeout_ms: 10_000,
            release_timeout_ms: 10_000,
            ..MemberMetadata::default()
        };
        broker.join("g", "member", metadata).unwrap().sync().unwrap();
        if ending == Ending::Stopped {
            broker.close().unwrap();
        }
        sample.kill(broker);
        sample
    }

    fn start(&self) -> Result<TestBroker, OpenError> {
        let mut settings = Settings::default();
        settings.data.dir = ROOT.into();
        settings.data.journal_bytes = 8 << 10;
        TestBroker::open(&self.sim, settings, &Default::default())
    }

    fn kill(&self, broker: TestBroker) {
        self.sim.halt();
        drop(broker);
        self.sim.restart();
    }

    /// Starts a broker, reads everything, and asserts that each record is the one that was written.
    /// Returns true if nothing was missing.
    pub fn serve(&self) -> Result<bool, Box<dyn Error>> {
        let broker = self.start()?;
        let is_whole = self.read(&broker);
        self.kill(broker);
        is_whole
    }

    fn read(&self, broker: &TestBroker) -> Result<bool, Box<dyn Error>> {
        let Some(topic) = broker.topic_by_id(self.topic) else { return Ok(false) };
        let (mut from, mut served) = (ReadFrom::default(), Vec::new());
        loop {
            let fetched = broker.fetch(&topic, 0, from, 1 << 10)?;
            for entry in fetched.visible() {
                broker.find_record(entry, |_, record| {
                    let written = self.values.get(&record.offset).map(Vec::as_slice);
                    assert!(record.value == written, "offset {} is wrong", record.offset);
                    served.push(record.offset);
                    None::<()>
                })?;
            }
            if fetched.next == fetched.end {
                break;
            }
            assert!(fetched.next > fetched.from, "a reader never gets past {}", fetched.from);
            from.position = Position::Offset(fetched.next);
        }
        assert!(served.is_sorted_by(|a, b| a < b), "{served:?}");
        let groups = broker.list_groups()?;
        let marks = if groups.is_empty() { Vec::new() } else { broker.bookmarks("g")?.sync()? };
        for offset in marks.iter().map(|placed| placed.bookmark.offset) {
            // A bookmark may move back only as far as the log's end has.
            let is_pulled_back = offset < BOOKMARK && served.iter().all(|it| it.0 < offset);
            assert!(offset == BOOKMARK || is_pulled_back, "a bookmark at {offset} for {served:?}");
        }
        Ok(served.len() == self.values.len() && marks.len() == 1)
    }
}

fn append(
    broker: &TestBroker,
    topic: &Arc<Topic>,
    txn_ref: Option<&TransactionRef>,
    len: usize,
) -> (Offset, Vec<u8>) {
    let (value, mut builder) = (vec![len as u8 + 1; len], Builder::default());
    builder.push(broker.now(), None, Some(&value), std::iter::empty());
    let writer =
        txn_ref.map(|txn_ref| TxnProducer { txn_ref: txn_ref.clone(), adds_partition: true });
    let appended =
        broker.append(topic, 0, builder.into_batch(), writer.as_ref(), Default::default());
    let end = appended.unwrap().sync().unwrap().end();
    (Offset(end.0 - 1), value)
}
