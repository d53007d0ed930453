//! A machine in memory, for tests: its disk can fail and lose power, its clock moves only when
//! told to, and its seed decides everything else.
//!
//! A power cut keeps what was synced. Of the rest, each sector and each change to a folder
//! survives or not on its own, and a file may have grown without its new bytes.

mod inode;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tidelog_protocol::Timestamp;

use super::{Clock, Disk, Env, Error, File, Lock, Random, Result, parent};
use inode::Inode;

/// What happens to an operation that changes the disk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// It fails, a write after storing only a part.
    Fail(ErrorKind),
    /// It fails, and so does every operation until [`Sim::restart`] or [`Sim::cut_power`].
    Halt,
}

#[derive(Clone)]
pub struct Sim(Arc<Mutex<State>>);

/// A file's contents, or `None` for a folder.
type Node = Option<Arc<Mutex<Inode>>>;
type Names = BTreeMap<PathBuf, Node>;

/// A change to one folder, which is made whole or not at all.
struct Relink {
    remove: Option<PathBuf>,
    add: Option<(PathBuf, Node)>,
}

struct State {
    names: Names,
    durable_names: Names,
    unsynced: Vec<Relink>,
    /// The fault to come, after this many more changes.
    fault: Option<(u64, Fault)>,
    halted: bool,
    /// Files opened before the last restart belong to a dead process.
    boot: u64,
    lock: Weak<()>,
    free_bytes: u64,
    bytes_read: u64,
    now: Timestamp,
    elapsed: Duration,
    rng: fastrand::Rng,
}

impl Relink {
    fn folder(&self) -> &Path {
        parent(self.remove.as_ref().or(self.add.as_ref().map(|add| &add.0)).expect("not empty"))
    }

    fn apply(&self, names: &mut Names) {
        if let Some(path) = &self.remove {
            names.retain(|name, _| !name.starts_with(path));
        }
        names.extend(self.add.clone());
    }
}

impl Sim {
    pub fn new(seed: u64) -> Sim {
        let root = Names::from([(PathBuf::from("/"), None)]);
        Sim(Arc::new(Mutex::new(State {
            names: root.clone(),
            durable_names: root,
            unsynced: Vec::new(),
            fault: None,
            halted: false,
            boot: 0,
            lock: Weak::new(),
            free_bytes: 1 << 40,
            bytes_read: 0,
            now: Timestamp(1_700_000_000_000),
            elapsed: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
        })))
    }

    pub fn env(&self) -> Env {
        let machine = Arc::new(self.clone());
        Env { disk: machine.clone(), clock: machine.clone(), random: machine }
    }

    pub fn advance(&self, by: Duration) {
        let mut state = self.0.lock();
        state.now.0 += by.as_millis() as i64;
        state.elapsed += by;
    }

    /// Sets the time of day back, as a correction would.
    pub fn rewind(&self, by: Duration) {
        self.0.lock().now.0 -= by.as_millis() as i64;
    }

    /// Lets `changes` more changes succeed, and gives the next one this fault.
    pub fn inject(&self, changes: u64, fault: Fault) {
        self.0.lock().fault = Some((changes, fault));
    }

    /// Withdraws the fault to come, and tells whether there was one.
    pub fn withdraw_fault(&self) -> bool {
        self.0.lock().fault.take().is_some()
    }

    pub fn halt(&self) {
        self.0.lock().halted = true;
    }

    pub fn is_halted(&self) -> bool {
        self.0.lock().halted
    }

    /// Ends the process as `kill -9` does: what it wrote stays, synced or not.
    pub fn restart(&self) {
        let mut state = self.0.lock();
        (state.halted, state.lock) = (false, Weak::new());
        state.boot += 1;
    }

    pub fn cut_power(&self) {
        self.restart();
        let state = &mut *self.0.lock();
        // Some cuts lose everything, some nearly nothing, and some tear.
        let survival = state.rng.choice([0.0, 0.5, 0.95]).expect("not empty");
        for relink in std::mem::take(&mut state.unsynced) {
            if state.rng.f64() < survival {
                relink.apply(&mut state.durable_names);
            }
        }
        state.names.clear();
        for (path, node) in &state.durable_names {
            if path.parent().is_none_or(|folder| state.names.contains_key(folder)) {
                node.iter().for_each(|inode| inode.lock().cut_power(&mut state.rng, survival));
                state.names.insert(path.clone(), node.clone());
            }
        }
        state.durable_names = state.names.clone();
    }

    pub fn set_free_bytes(&self, bytes: u64) {
        self.0.lock().free_bytes = bytes;
    }

    pub fn bytes_read(&self) -> u64 {
        self.0.lock().bytes_read
    }

    /// The paths of the files whose names contain `part`.
    pub fn files(&self, part: &str) -> Vec<PathBuf> {
        let state = self.0.lock();
        let files = state.names.iter().filter(|(_, node)| node.is_some()).map(|(path, _)| path);
        files.filter(|path| path.to_string_lossy().contains(part)).cloned().collect()
    }

    /// Changes a file behind the broker's back.
    pub fn tamper(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        self.0.lock().inode(path).expect("the file exists").lock().tamper(change);
    }

    fn reading(&self, path: &Path) -> Result<MutexGuard<'_, State>> {
        let state = self.0.lock();
        if state.halted { Err(Error::io("use", path, ErrorKind::Other)) } else { Ok(state) }
    }

    fn changing(&self, path: &Path) -> Result<MutexGuard<'_, State>> {
        let mut state = self.reading(path)?;
        state.count_change(path)?;
        Ok(state)
    }

    fn handle(&self, state: &State, path: &Path) -> Result<Arc<dyn File>> {
        let (sim, inode, boot) = (self.clone(), state.inode(path)?, state.boot);
        Ok(Arc::new(SimFile { sim, path: path.to_owned(), inode, boot }))
    }
}

impl State {
    fn count_change(&mut self, path: &Path) -> Result<()> {
        let kind = match self.fault.take() {
            None => return Ok(()),
            Some((0, Fault::Fail(kind))) => kind,
            Some((0, Fault::Halt)) => {
                self.halted = true;
                ErrorKind::Other
            }
            Some((changes, fault)) => {
                self.fault = Some((changes - 1, fault));
                return Ok(());
            }
        };
        Err(Error::io("change", path, kind))
    }

    fn node(&self, path: &Path) -> Result<&Node> {
        self.names.get(path).ok_or_else(|| Error::io("find", path, ErrorKind::NotFound))
    }

    fn inode(&self, path: &Path) -> Result<Arc<Mutex<Inode>>> {
        self.node(path)?.clone().ok_or_else(|| Error::io("open", path, ErrorKind::IsADirectory))
    }

    fn relink(&mut self, remove: Option<&Path>, add: Option<(&Path, Node)>) -> Result<()> {
        let add = add.map(|(path, node)| (path.to_owned(), node));
        let relink = Relink { remove: remove.map(Path::to_owned), add };
        self.node(relink.folder())?;
        relink.apply(&mut self.names);
        self.unsynced.push(relink);
        Ok(())
    }
}

impl Clock for Sim {
    fn now(&self) -> Timestamp {
        self.0.lock().now
    }

    fn elapsed(&self) -> Duration {
        self.0.lock().elapsed
    }
}

impl Random for Sim {
    fn bits(&self) -> u128 {
        self.0.lock().rng.u128(..)
    }
}

impl Disk for Sim {
    fn create(&self, path: &Path) -> Result<Arc<dyn File>> {
        let mut state = self.changing(path)?;
        state.relink(None, Some((path, Some(Arc::default()))))?;
        self.handle(&state, path)
    }

    fn open(&self, path: &Path) -> Result<Arc<dyn File>> {
        self.handle(&*self.reading(path)?, path)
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
        if state.names.contains_key(path) { state.relink(Some(path), None) } else { Ok(()) }
    }

    fn create_folder(&self, path: &Path) -> Result<()> {
        let mut state = self.changing(path)?;
        if state.names.contains_key(path) { Ok(()) } else { state.relink(None, Some((path, None))) }
    }

    fn sync_folder(&self, path: &Path) -> Result<()> {
        let state = &mut *self.changing(path)?;
        state.node(path)?;
        for relink in state.unsynced.extract_if(.., |relink| relink.folder() == path) {
            relink.apply(&mut state.durable_names);
        }
        Ok(())
    }

    fn list(&self, path: &Path) -> Result<Vec<(String, u64)>> {
        let state = self.reading(path)?;
        let items = state.names.iter().filter(|(name, _)| name.parent() == Some(path));
        let items = items.map(|(name, node)| {
            let name = name.file_name().expect("not the root").to_string_lossy().into_owned();
            (name, node.as_ref().map_or(0, |inode| inode.lock().bytes().len() as u64))
        });
        Ok(items.collect())
    }

    fn free_bytes(&self, path: &Path) -> Result<u64> {
        Ok(self.reading(path)?.free_bytes)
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

struct SimFile {
    sim: Sim,
    path: PathBuf,
    inode: Arc<Mutex<Inode>>,
    boot: u64,
}

impl SimFile {
    fn state(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.sim.reading(&self.path)?;
        assert_eq!(state.boot, self.boot, "{:?} is used by a process that has died", self.path);
        Ok(state)
    }
}

impl File for SimFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> Result<u64> {
        self.state().map(|_| self.inode.lock().bytes().len() as u64)
    }

    fn read(&self, position: u64, len: usize) -> Result<Bytes> {
        let mut state = self.state()?;
        let inode = self.inode.lock();
        let rest = inode.bytes().get(position as usize..).unwrap_or_default();
        state.bytes_read += len.min(rest.len()) as u64;
        Ok(Bytes::copy_from_slice(&rest[..len.min(rest.len())]))
    }

    fn write(&self, position: u64, parts: &[&[u8]]) -> Result<()> {
        let mut state = self.state()?;
        let mut bytes = parts.concat();
        let result = state.count_change(&self.path);
        if result.is_err() {
            bytes.truncate(state.rng.usize(..bytes.len().max(1)));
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
            Err(_) => self.inode.lock().fail_sync(),
        }
        result
    }

    fn start_writeback(&self, _: u64, _: u64) {}

    fn allocate(&self, _: u64) -> Result<()> {
        self.state()?.count_change(&self.path)
    }

    fn evict(&self, _: u64, _: u64) {}
}
