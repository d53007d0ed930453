//! An operator, who takes backups through any node, and restores each to a broker on its own.

use std::collections::{BTreeMap, BTreeSet};

use std::rc::Rc;

use bytes::Bytes;
use futures_util::FutureExt;
use tidelog_protocol::{Isolation, Result};
use tidelog_storage::disk;
use tidelog_storage::disk::sim::Sim;
use tidelog_storage::log::LogId;

use super::clients::is_passing;
use super::final_checks::committed_entries;
use super::model::{Fate, Serial};
use super::world::{World, note};
use crate::Broker;
use crate::access::Access;

type BackupFiles = Vec<(String, Bytes)>;

async fn read_backup(access: Access) -> Result<BackupFiles> {
    let (backup, mut files) = (access.back_up().await?, Vec::new());
    for (index, file) in backup.files.list.iter().enumerate() {
        let mut bytes = Vec::new();
        while (bytes.len() as u64) < file.len {
            let position = bytes.len() as u64;
            let len = backup.files.plan_read(index, position, 4096)?;
            bytes.extend(backup.files.read(index, position, len).await?);
        }
        files.push((file.path.clone(), bytes.into()));
    }
    Ok(files)
}

impl World {
    pub async fn take_backups(self: Rc<Self>) {
        loop {
            self.sleep(2000..8000).await;
            if self.is_healed.get() {
                return;
            }
            if let Err(error) = self.check_a_backup().await {
                assert!(is_passing(&error), "a backup is refused: {error}");
            }
        }
    }

    pub async fn check_a_backup(self: &Rc<Self>) -> Result<()> {
        let owed = {
            let model = self.model.borrow();
            let is_committed = |txn: usize| model.transactions[txn] == Fate::Committed;
            let batches = model.batches.iter().enumerate();
            let owed = batches
                .filter(|(_, it)| it.acknowledged_at.is_some() && it.txn.is_none_or(is_committed));
            Vec::from_iter(owed.map(|(serial, _)| serial))
        };
        let files = self.call(self.any_machine(), read_backup).await;
        note!(self, "  a backup ends with {:?}", files.as_ref().map(Vec::len));
        let found = self.restore(files?);

        let model = &mut *self.model.borrow_mut();
        let transactions =
            BTreeSet::from_iter(found.values().flatten().filter_map(|it| model.batches[*it].txn));
        for serial in 0..model.batches.len() {
            let batch = &model.batches[serial];
            let (log, txn, Some(offset)) = (batch.log, batch.txn, batch.acknowledged_at) else {
                continue;
            };
            if found.get(&log).is_some_and(|it| !it.contains(&serial))
                && !model.may_have_removed(log, offset)
            {
                assert!(!owed.contains(&serial), "13: a backup lacks batch {serial}");
                let torn = txn.filter(|txn| transactions.contains(txn));
                assert_eq!(torn, None, "13: a backup has a transaction without its batch {serial}");
            }
        }
        Ok(())
    }

    /// The batches that a committed read finds in each of the logs that are sure to keep theirs.
    fn restore(&self, files: BackupFiles) -> BTreeMap<LogId, BTreeSet<Serial>> {
        let (env, mut settings) = (Sim::new(0).env(), self.plan.settings());
        (settings.cluster.seeds, settings.retention.paused) = (None, true);
        for (path, bytes) in files {
            let path = settings.data.dir.join(path);
            env.disk.create_folders(disk::parent(&path)).expect("the disk works");
            env.disk.replace_atomically(&path, &[&bytes]).expect("the disk works");
        }
        let open = async {
            let broker = Broker::open(env, settings, Box::new(|sync| sync()))
                .await
                .expect("13: a backup opens");
            let aborted = broker.transactions.fence_all_ids(true).await;
            aborted.and(broker.transactions.end_overdue().await).expect("13: its transactions end");
            broker
        };
        let broker = open.now_or_never().expect("each sync has run as soon as it was asked for");

        let (model, mut found) = (&mut *self.model.borrow_mut(), BTreeMap::new());
        for replica in broker.partitions.storage.replicas() {
            let marks = replica.watermarks();
            assert!(
                marks.serving && marks.last_stable == marks.written,
                "13: {} is {marks:?}",
                replica.id
            );
            if model.topics.get(&replica.id.topic).is_some_and(|it| it.is_sync && !it.is_compacted)
            {
                let entries = committed_entries(&replica).1.into_iter();
                let records =
                    entries.flat_map(|it| model.read(replica.id, &it, Isolation::Committed));
                found.insert(replica.id, records.map(|(_, (serial, _))| serial).collect());
            }
        }
        found
    }
}
