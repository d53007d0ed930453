//! The entries of a store that do not fit in memory, in a `redb` file.
//!
//! The file only extends memory. It has no name and is never synced, because the changelog is what
//! survives a restart. All access goes through one transaction, which is never committed.

use std::collections::BTreeSet;
use std::path::Path;

use redb::{Database, ReadableTable, TableDefinition, WriteTransaction};

use crate::codec::Id;
use crate::{Error, ErrorKind, Result};

const CACHE_BYTES: usize = 16 << 20;
/// From an id to its deadline and its value.
const ENTRIES: TableDefinition<&[u8], (i64, &[u8])> = TableDefinition::new("entries");
const DEADLINES: TableDefinition<(i64, &[u8]), ()> = TableDefinition::new("deadlines");

pub struct Disk {
    transaction: WriteTransaction,
    _database: Database,
}

impl Disk {
    pub fn create(folder: &Path) -> Result<Disk> {
        let file = std::fs::create_dir_all(folder)
            .and_then(|()| tempfile::NamedTempFile::new_in(folder))
            .map_err(|why| failed(format_args!("{}: {why}", folder.display())))?;
        let database =
            Database::builder().set_cache_size(CACHE_BYTES).create(&file).map_err(failed)?;
        Ok(Disk { transaction: database.begin_write().map_err(failed)?, _database: database })
    }

    pub fn put(
        &mut self,
        entries: impl Iterator<Item = Result<(Id, i64, Vec<u8>)>>,
        deadlines: BTreeSet<(i64, Id)>,
    ) -> Result<()> {
        let mut table = self.transaction.open_table(ENTRIES).map_err(failed)?;
        for entry in entries {
            let (id, due, value) = entry?;
            table.insert(&*id, (due, &*value)).map_err(failed)?;
        }
        let mut table = self.transaction.open_table(DEADLINES).map_err(failed)?;
        for (due, id) in deadlines {
            table.insert((due, &*id), ()).map_err(failed)?;
        }
        Ok(())
    }

    pub fn take(&mut self, id: &[u8]) -> Result<Option<(i64, Vec<u8>)>> {
        let mut table = self.transaction.open_table(ENTRIES).map_err(failed)?;
        let Some(entry) = table.remove(id).map_err(failed)? else { return Ok(None) };
        let (due, value) = entry.value();
        let mut deadlines = self.transaction.open_table(DEADLINES).map_err(failed)?;
        deadlines.remove((due, id)).map_err(failed)?;
        Ok(Some((due, value.to_vec())))
    }

    pub fn first_due(&self) -> Result<Option<(i64, Id)>> {
        let table = self.transaction.open_table(DEADLINES).map_err(failed)?;
        let first = table.first().map_err(failed)?;
        Ok(first.map(|(key, _)| (key.value().0, key.value().1.into())))
    }
}

fn failed(why: impl std::fmt::Display) -> Error {
    ErrorKind::JobFailed.because(format!("cannot keep the job's state on disk: {why}"))
}
