//! The simulated disk's operations, each of which may meet a fault or find the disk full.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

use super::inode::{Inode, SECTOR};
use super::{Sim, State};
use crate::disk::{Disk, Error, File, Lock, Result};

pub struct SimFile {
    sim: Sim,
    path: PathBuf,
    pub inode: Arc<Mutex<Inode>>,
    boot: u64,
}

impl Sim {
    fn running(&self, path: &Path) -> Result<MutexGuard<'_, State>> {
        let state = self.0.lock();
        if state.halted { Err(Error::io("use", path, ErrorKind::Other)) } else { Ok(state) }
    }

    fn reading(&self, path: &Path) -> Result<MutexGuard<'_, State>> {
        let mut state = self.running(path)?;
        state.count_read(path)?;
        Ok(state)
    }

    fn changing(&self, path: &Path) -> Result<MutexGuard<'_, State>> {
        let mut state = self.running(path)?;
        state.count_change(path)?;
        Ok(state)
    }

    fn handle(&self, state: &mut State, path: &Path) -> Result<Arc<dyn File>> {
        let (sim, inode, boot) = (self.clone(), state.inode(path)?, state.boot);
        let file = Arc::new(SimFile { sim, path: path.to_owned(), inode, boot });
        state.handles.retain(|handle| handle.strong_count() > 0);
        state.handles.push(Arc::downgrade(&file));
        Ok(file)
    }
}

impl Disk for Sim {
    fn create(&self, path: &Path) -> Result<Arc<dyn File>> {
        let mut state = self.changing(path)?;
        state.relink(None, Some((path, Some(Arc::default()))))?;
        self.handle(&mut state, path)
    }

    fn open(&self, path: &Path) -> Result<Arc<dyn File>> {
        self.handle(&mut *self.reading(path)?, path)
    }

    fn map(&self, path: &Path) -> Result<Bytes> {
        self.open(path)?.read(0, usize::MAX)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let mut state = self.changing(from)?;
        let node = state.node(from)?.clone();
        state.relink(Some(from), Some((to, node)))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        let mut state = self.changing(path)?;
        if state.names.get(path).is_some() { state.relink(Some(path), None) } else { Ok(()) }
    }

    fn create_folder(&self, path: &Path) -> Result<()> {
        let mut state = self.changing(path)?;
        if state.names.get(path).is_some() {
            return Ok(());
        }
        state.need(path, SECTOR as u64)?;
        state.relink(None, Some((path, None)))
    }

    fn sync_folder(&self, path: &Path) -> Result<()> {
        let state = &mut *self.changing(path)?;
        state.node(path)?;
        let is_here = |folder: &Path| folder.as_os_str() == path.as_os_str();
        for relink in state.unsynced.extract_if(.., |relink| is_here(relink.folder())) {
            state.durable_names.apply(&relink);
        }
        Ok(())
    }

    fn list(&self, path: &Path) -> Result<Vec<(String, u64)>> {
        let state = self.reading(path)?;
        let items = state.names.children(path).map(|(name, node)| {
            (name.to_owned(), node.as_ref().map_or(0, |inode| inode.lock().size()))
        });
        Ok(items.collect())
    }

    fn free_bytes(&self, path: &Path) -> Result<u64> {
        Ok(self.reading(path)?.free_bytes())
    }

    fn try_lock(&self, path: &Path) -> Result<Option<Lock>> {
        let mut state = self.reading(path)?;
        if state.lock.strong_count() > 0 {
            return Ok(None);
        }
        let lock = Arc::new(());
        state.lock = Arc::downgrade(&lock);
        Ok(Some(Box::new(lock)))
    }
}

impl SimFile {
    fn state(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.sim.running(&self.path)?;
        assert_eq!(state.boot, self.boot, "{:?} is used by a process that has died", self.path);
        Ok(state)
    }
}

impl File for SimFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> Result<u64> {
        self.state()?.count_read(&self.path)?;
        Ok(self.inode.lock().size())
    }

    fn read(&self, position: u64, len: usize) -> Result<Bytes> {
        let mut state = self.state()?;
        state.count_read(&self.path)?;
        let inode = self.inode.lock();
        let rest = inode.bytes().get(position as usize..).unwrap_or_default();
        state.bytes_read += len.min(rest.len()) as u64;
        Ok(Bytes::copy_from_slice(&rest[..len.min(rest.len())]))
    }

    fn write(&self, position: u64, parts: &[&[u8]]) -> Result<()> {
        let mut state = self.state()?;
        let mut bytes = parts.concat();
        let mut result = state.count_change(&self.path);
        if result.is_err() {
            bytes.truncate(state.rng.usize(..bytes.len().max(1)));
        }
        let taken = self.inode.lock().space();
        let growth = (position + bytes.len() as u64).next_multiple_of(SECTOR as u64);
        if let Err(full) = state.need(&self.path, growth.saturating_sub(taken)) {
            let room = taken + state.free_bytes() / SECTOR as u64 * SECTOR as u64;
            bytes.truncate(room.saturating_sub(position) as usize);
            result = result.and(Err(full));
        }
        self.inode.lock().write(position as usize, &bytes);
        result
    }

    fn truncate(&self, len: u64) -> Result<()> {
        self.state()?.count_change(&self.path)?;
        self.inode.lock().truncate(len as usize);
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        let mut state = self.state()?;
        let result = state.count_change(&self.path);
        match result {
            Ok(()) => self.inode.lock().sync(),
            Err(_) if state.halted => {}
            Err(_) => {
                self.inode.lock().fail_sync();
                state.struck.syncs += 1;
            }
        }
        let meanwhile = state.meanwhile.take();
        drop(state);
        meanwhile.into_iter().for_each(|work| work(&self.path));
        result
    }

    fn start_writeback(&self, _: u64, _: u64) {}

    fn allocate(&self, len: u64) -> Result<()> {
        let mut state = self.state()?;
        state.count_change(&self.path)?;
        let taken = self.inode.lock().space();
        state.need(&self.path, len.next_multiple_of(SECTOR as u64).saturating_sub(taken))?;
        self.inode.lock().allocate(len);
        Ok(())
    }

    fn evict(&self, _: u64, _: u64) {}

    fn release(&self, _: u64) -> bool {
        false
    }
}
