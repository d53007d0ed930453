//! A shard's state: entries by id, each of which falls due when the watermark reaches its deadline.
//!
//! An entry is in memory or on disk, never both. The store remembers what has changed, so a commit
//! logs each entry once however often it changed. An entry that was made and removed between two
//! commits is not logged at all.

use std::collections::BTreeSet;
use std::path::Path;

use foldhash::HashMap;

use super::disk::Disk;
use crate::Result;
use crate::codec::{self, Data, Id};
use crate::time::NEVER;

struct Entry<V> {
    value: V,
    due: i64,
    is_changed: bool,
    is_logged: bool,
}

pub struct Store<V> {
    entries: HashMap<Id, Entry<V>>,
    deadlines: BTreeSet<(i64, Id)>,
    /// The ids that changed since the last save. An id may repeat, or name an entry that is gone.
    changed: Vec<Id>,
    removed: Vec<Id>,
    disk: Option<Disk>,
}

impl<V: Data> Store<V> {
    pub fn new() -> Store<V> {
        let (entries, deadlines, changed, removed) = Default::default();
        Store { entries, deadlines, changed, removed, disk: None }
    }

    /// How many entries are in memory.
    pub fn resident(&self) -> usize {
        self.entries.len()
    }

    pub fn changed(&self) -> &[Id] {
        &self.changed
    }

    pub fn get(&mut self, id: &[u8]) -> Result<Option<&V>> {
        self.load(id)?;
        Ok(self.entries.get(id).map(|entry| &entry.value))
    }

    /// Changes an entry. A missing entry is first made by `make`, with the deadline `due`.
    #[inline]
    pub fn edit<R>(
        &mut self,
        (id, due): (&[u8], i64),
        make: impl FnOnce() -> V,
        change: impl FnOnce(&mut V) -> R,
    ) -> Result<R> {
        self.load(id)?;
        let entry = match self.entries.get_mut(id) {
            Some(entry) if entry.is_changed => entry,
            Some(entry) => {
                entry.is_changed = true;
                self.changed.push(Id::from_slice(id));
                entry
            }
            None => {
                let id = Id::from_slice(id);
                self.changed.push(id.clone());
                self.insert(id, Entry { value: make(), due, is_changed: true, is_logged: false })
            }
        };
        Ok(change(&mut entry.value))
    }

    /// Moves the deadline of an entry that has just been edited.
    pub fn reschedule(&mut self, id: &[u8], due: i64) {
        if self.entries[id].due != due {
            let (id, entry) = self.take(id).expect("it is there");
            self.insert(id, Entry { due, ..entry });
        }
    }

    pub fn remove(&mut self, id: &[u8]) -> Result<Option<V>> {
        self.load(id)?;
        let Some((id, entry)) = self.take(id) else { return Ok(None) };
        self.removed.extend(entry.is_logged.then_some(id));
        Ok(Some(entry.value))
    }

    /// Returns the earliest deadline and its entry's id. Of equal deadlines, the lowest id comes
    /// first.
    pub fn first_due(&self) -> Result<Option<(i64, Id)>> {
        let on_disk = self.disk.as_ref().map(Disk::first_due).transpose()?.flatten();
        Ok(on_disk.into_iter().chain(self.deadlines.first().cloned()).min())
    }

    /// Passes `log` each changed entry with its deadline, and `None` for each removed one.
    pub fn save(
        &mut self,
        mut log: impl FnMut(&[u8], Option<(i64, &V)>) -> Result<()>,
    ) -> Result<()> {
        self.removed.drain(..).try_for_each(|id| log(&id, None))?;
        for id in self.changed.drain(..) {
            if let Some(entry) = self.entries.get_mut(&id).filter(|entry| entry.is_changed) {
                (entry.is_changed, entry.is_logged) = (false, true);
                log(&id, Some((entry.due, &entry.value)))?;
            }
        }
        Ok(())
    }

    /// Applies a change that [`Store::save`] logged.
    pub fn restore(&mut self, id: &[u8], saved: Option<(i64, V)>) -> Result<()> {
        if self.take(id).is_none() {
            self.disk.as_mut().map(|disk| disk.take(id)).transpose()?;
        }
        if let Some((due, value)) = saved {
            self.insert_saved(id, due, value);
        }
        Ok(())
    }

    /// Moves every entry to a file in `folder`. All changes must have been saved.
    pub fn spill(&mut self, folder: &Path) -> Result<()> {
        assert!(self.changed.is_empty(), "only saved entries are spilled");
        if self.entries.is_empty() {
            return Ok(());
        }
        let disk = match &mut self.disk {
            Some(disk) => disk,
            none => none.insert(Disk::create(folder)?),
        };
        // Writing in the order of the ids touches each page of the file once.
        let mut entries = Vec::from_iter(std::mem::take(&mut self.entries));
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let encode = |(id, it): (Id, Entry<V>)| Ok((id, it.due, codec::encode(&it.value)?));
        disk.put(entries.into_iter().map(encode), std::mem::take(&mut self.deadlines))
    }

    #[inline]
    fn load(&mut self, id: &[u8]) -> Result<()> {
        if let Some(disk) = &mut self.disk
            && !self.entries.contains_key(id)
            && let Some((due, bytes)) = disk.take(id)?
        {
            let value = codec::decode(&bytes)?;
            self.insert_saved(id, due, value);
        }
        Ok(())
    }

    fn insert_saved(&mut self, id: &[u8], due: i64, value: V) {
        self.insert(Id::from_slice(id), Entry { value, due, is_changed: false, is_logged: true });
    }

    fn insert(&mut self, id: Id, entry: Entry<V>) -> &mut Entry<V> {
        if entry.due != NEVER {
            self.deadlines.insert((entry.due, id.clone()));
        }
        self.entries.entry(id).or_insert(entry)
    }

    fn take(&mut self, id: &[u8]) -> Option<(Id, Entry<V>)> {
        let (id, entry) = self.entries.remove_entry(id)?;
        self.deadlines.remove(&(entry.due, id.clone()));
        Some((id, entry))
    }
}
