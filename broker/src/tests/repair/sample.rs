//! A small folder with every kind of data, and what it is known to hold.

use tidelog_protocol::Compression;
use tidelog_protocol::batch::{Batch, Producer};

use super::*;
use tidelog_coordinator::transaction::TransactionRef;

pub type Records = BTreeMap<Offset, String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Stopped,
    /// With a tail that no checkpoint lists.
    Killed,
}

pub struct Sample {
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// How much of each file is known to be synced. Damage to the rest passes for a torn tail.
    pub synced: BTreeMap<PathBuf, usize>,
    pub logs: Vec<Known>,
    pub marks: Vec<u64>,
}

pub struct Known {
    pub name: &'static str,
    pub id: LogId,
    pub start: Offset,
    pub end: Offset,
    pub all: Records,
    pub stable: Records,
}

const LOGS: [(&str, u32); 4] = [("plain", 0), ("plain", 1), ("keyed", 0), ("ledger", 0)];
const CHECKPOINT: &str = "/data/checkpoint";

impl Rig {
    fn store(&self, txn_ref: Option<&TransactionRef>, name: &str, partition: u32, value: &str) {
        self.write_in(txn_ref, name, partition, value).unwrap().sync().unwrap();
    }

    /// Stores a compressed batch of two records from an idempotent producer.
    fn put_packed(&self, id: i64, sequence: i32) {
        let (topic, mut builder) = (self.get("plain"), Builder::default());
        for value in ["a".repeat(40), "b".repeat(40)] {
            builder.push(self.now(), None, Some(value.as_bytes()), std::iter::empty());
        }
        let bytes = builder.finish(Compression::Lz4, Producer { id, epoch: 0, sequence });
        self.append(&topic, 0, Batch::parse(bytes).unwrap(), None, Acknowledgement::default())
            .unwrap()
            .sync()
            .unwrap();
    }

    fn transact_once(&self, txn_ref: &mut TransactionRef, commits: bool) {
        self.store(Some(txn_ref), "ledger", 0, if commits { "committed" } else { "aborted" });
        *txn_ref = self.finish(txn_ref, commits).unwrap();
    }

    fn sizes(&self) -> BTreeMap<PathBuf, usize> {
        let files = self.sim.files("/data/logs").into_iter().chain([CHECKPOINT.into()]);
        files.map(|path| (path.clone(), self.bytes(&path).len())).collect()
    }
}

impl Sample {
    /// Three runs give most logs three segments. `plain` 0 has offsets 0 to 2 in the first, and so
    /// on. `ledger` has a commit in its first, and an abort and a commit in its second.
    pub fn new(ending: Ending) -> Sample {
        let mut rig = Rig::with(0, &[("data.reserve", "0")]);
        rig.create("plain", 2, &[]);
        rig.create("keyed", 1, &[("cleanup.policy", "compact")]);
        rig.create("ledger", 1, &[]);
        let (producer, mut teller) = (rig.new_producer_id().unwrap(), rig.take("teller"));
        for (run, outcomes) in [&[true][..], &[false, true], &[]].into_iter().enumerate() {
            rig.stop();
            rig.start().unwrap();
            rig.produce("plain", 0, "single");
            rig.put_packed(producer, 2 * run as i32);
            rig.store(None, "keyed", 0, &format!("{run}=kept"));
            rig.store(None, "keyed", 0, &format!("key={run}"));
            outcomes.iter().for_each(|commits| rig.transact_once(&mut teller, *commits));
        }
        for value in ["trimmed", "left"] {
            rig.produce("plain", 1, value);
        }
        rig.trim(&rig.get("plain"), &[1], at(1, 0), false).unwrap();
        rig.compact(&rig.get("keyed")).unwrap();
        rig.storage.maintain().unwrap();
        let checkpoint_len = rig.sizes()[Path::new(CHECKPOINT)];
        rig.mark("g", "plain", 1).unwrap();
        rig.storage.maintain().unwrap();

        rig.mark("g", "plain", 2).unwrap();
        rig.produce("plain", 0, "tail");
        rig.store(Some(&rig.take("loader")), "ledger", 0, "open");
        rig.transact_once(&mut teller, false);
        rig.store(Some(&teller), "ledger", 0, "open again");
        rig.flush();

        // One more entry in each log says that the others were synced.
        let mut synced = rig.sizes();
        synced.insert(CHECKPOINT.into(), checkpoint_len);
        for name in ["plain", "ledger"] {
            rig.produce(name, 0, "last");
        }
        rig.mark("g", "plain", 3).unwrap();
        rig.take("idle");
        rig.wait(rig.services.cluster_id()).unwrap();

        let known = |(name, partition): (&'static str, u32)| {
            let topic = rig.get(name);
            let (id, marks) =
                (topic.log(partition), topic.replicas[partition as usize].watermarks());
            let [all, stable] = [Isolation::Uncommitted, Isolation::Committed]
                .map(|it| rig.records(id, it).unwrap());
            Known { name, id, start: marks.start, end: marks.written, all, stable }
        };
        let (logs, marks) = (LOGS.map(known).into(), rig.marks("g"));
        if ending == Ending::Stopped {
            rig.stop();
            synced = rig.sizes();
        }
        let files = rig.sizes().into_keys().map(|path| (path.clone(), rig.bytes(&path))).collect();
        Sample { files, synced, logs, marks }
    }

    /// A machine with these files, and no broker running.
    pub fn copy(&self) -> Rig {
        self.copy_with_seed(1)
    }

    pub fn copy_with_seed(&self, seed: u64) -> Rig {
        let mut settings = Settings::default();
        (settings.data.dir, settings.data.reserve) = ("/data".into(), 0);
        let rig = Rig { sim: Sim::new(seed), settings, jobs: Arc::default(), broker: None };
        let disk = rig.sim.env().disk;
        for (path, bytes) in &self.files {
            disk.create_folders(path.parent().unwrap()).unwrap();
            disk.replace_atomically(path, &[bytes]).unwrap();
        }
        rig
    }

    /// The segments of partition 0 of a topic, or of one of the broker's own logs.
    pub fn segments(&self, name: &str) -> Vec<&Path> {
        let known = self.logs.iter().find(|log| log.name == name);
        let folder = known.map_or(name.to_owned(), |log| log.id.to_string());
        let is_its = |path: &&Path| {
            path.parent().unwrap().ends_with(&folder) && path.extension().unwrap() == "log"
        };
        self.files.keys().map(PathBuf::as_path).filter(is_its).collect()
    }

    /// Where each entry of a file begins.
    pub fn entries(&self, path: &Path) -> Vec<usize> {
        let bytes = &self.files[path];
        let next = |at: &usize| {
            let len = u32::from_le_bytes(bytes[at + 8..at + 12].try_into().unwrap());
            Some(at + 64 + len as usize).filter(|next| *next < bytes.len())
        };
        std::iter::successors(Some(64), next).collect()
    }
}
