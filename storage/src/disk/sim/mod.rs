//! A machine in memory, for tests: its disk can fail, fill up and lose power, its clock moves only
//! when told to, and its seed decides everything else.
//!
//! A power cut keeps what was synced. Of the rest, each sector and each change to a folder
//! survives or not on its own, and a file may have grown without its new bytes.

mod file;
mod inode;
mod names;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tidelog_protocol::Timestamp;

use super::{Clock, Env, Error, Random, Result};
use file::SimFile;
use inode::{Inode, SECTOR};
use names::{Names, Node, Relink};

/// A disk with this much room never fills, so nobody counts what it holds.
pub const PLENTY: u64 = 1 << 40;

/// What happens to an operation that changes the disk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// It fails, a write after storing only a part.
    Fail(ErrorKind),
    /// It fails, and so does every operation until [`Sim::restart`] or [`Sim::cut_power`].
    Halt,
}

/// How many operations have failed, other than by a halt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Struck {
    pub changes: u64,
    /// Those of the changes that were syncs of a file.
    pub syncs: u64,
    pub reads: u64,
    pub for_want_of_space: u64,
}

#[derive(Clone)]
pub struct Sim(Arc<Mutex<State>>);

type Meanwhile = Box<dyn FnOnce(&Path) + Send>;

struct State {
    names: Names,
    durable_names: Names,
    unsynced: Vec<Relink>,
    handles: Vec<Weak<SimFile>>,
    /// The fault to come, after this many more changes.
    fault: Option<(u64, Fault)>,
    /// The next read to fail comes after this many more.
    read_fault: Option<u64>,
    struck: Struck,
    meanwhile: Option<Meanwhile>,
    halted: bool,
    /// Files opened before the last restart belong to a dead process.
    boot: u64,
    lock: Weak<()>,
    capacity: Option<u64>,
    bytes_read: u64,
    now: Timestamp,
    elapsed: Duration,
    paused: Duration,
    rng: fastrand::Rng,
}

impl Sim {
    pub fn new(seed: u64) -> Sim {
        Sim(Arc::new(Mutex::new(State {
            names: Names::root(),
            durable_names: Names::root(),
            unsynced: Vec::new(),
            handles: Vec::new(),
            fault: None,
            read_fault: None,
            struck: Struck::default(),
            meanwhile: None,
            halted: false,
            boot: 0,
            lock: Weak::new(),
            capacity: None,
            bytes_read: 0,
            now: Timestamp(1_700_000_000_000),
            elapsed: Duration::ZERO,
            paused: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
        })))
    }

    pub fn env(&self) -> Env {
        let machine = Arc::new(self.clone());
        Env { disk: machine.clone(), clock: machine.clone(), random: machine }
    }

    pub fn advance(&self, by: Duration) {
        self.leap(by);
        self.0.lock().elapsed += by;
    }

    /// Sets the time of day ahead, as a correction would.
    pub fn leap(&self, by: Duration) {
        self.0.lock().now.0 += by.as_millis() as i64;
    }

    /// Sets the time of day back, as a correction would.
    pub fn rewind(&self, by: Duration) {
        self.0.lock().now.0 -= by.as_millis() as i64;
    }

    /// Lets `changes` more changes succeed, and gives the next one this fault.
    pub fn inject(&self, changes: u64, fault: Fault) {
        self.0.lock().fault = Some((changes, fault));
    }

    /// Lets `reads` more operations that change nothing succeed, such as opening, reading and
    /// listing, and fails the next with `EMFILE` or `EIO`.
    pub fn inject_into_reads(&self, reads: u64) {
        self.0.lock().read_fault = Some(reads);
    }

    /// Withdraws the faults to come, and tells whether there was one.
    pub fn withdraw_fault(&self) -> bool {
        let mut state = self.0.lock();
        state.fault.take().is_some() | state.read_fault.take().is_some()
    }

    pub fn struck(&self) -> Struck {
        self.0.lock().struck
    }

    /// Runs `task`. While its first sync of a file waits for the disk, `meanwhile` gets that file's
    /// path, and does what another thread could. The sync covers none of that.
    pub fn interleave<T>(
        &self,
        task: impl FnOnce() -> T,
        meanwhile: impl FnOnce(&Path) + Send + 'static,
    ) -> T {
        self.0.lock().meanwhile = Some(Box::new(meanwhile));
        let result = task();
        let _unused = self.0.lock().meanwhile.take();
        result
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
        state.handles.clear();
        state.boot += 1;
    }

    pub fn cut_power(&self) {
        self.restart();
        let state = &mut *self.0.lock();
        // Some cuts lose everything, some nearly nothing, and some tear.
        let survival = state.rng.choice([0.0, 0.5, 0.95]).expect("not empty");
        for relink in std::mem::take(&mut state.unsynced) {
            if state.rng.f64() < survival {
                state.durable_names.apply(&relink);
            }
        }
        state.durable_names.drop_orphans();
        for inode in state.durable_names.iter().flat_map(|(_, node)| node) {
            inode.lock().cut_power(&mut state.rng, survival);
        }
        state.names = state.durable_names.clone();
    }

    /// Drops the page cache's clean pages, as memory pressure would. What a failed sync did not write
    /// is then gone. Tells whether there was any such.
    pub fn evict(&self) -> bool {
        let state = self.0.lock();
        let files = state.names.iter().flat_map(|(_, node)| node);
        files.filter(|inode| inode.lock().evict()).count() > 0
    }

    /// Has someone else fill or empty the disk until this much is free. From then on files take
    /// from that, and give back to it once they are removed and closed.
    pub fn set_free_bytes(&self, bytes: u64) {
        let mut state = self.0.lock();
        state.capacity = (bytes < PLENTY).then(|| state.used_bytes() + bytes);
    }

    /// How long it has been asked to pause for.
    pub fn paused(&self) -> Duration {
        self.0.lock().paused
    }

    pub fn bytes_read(&self) -> u64 {
        self.0.lock().bytes_read
    }

    /// The paths of the files whose names contain `part`.
    pub fn files(&self, part: &str) -> Vec<PathBuf> {
        let state = self.0.lock();
        let files = state.names.iter().filter(|(path, node)| node.is_some() && path.contains(part));
        files.map(|(path, _)| path.into()).collect()
    }

    /// Changes a file behind the broker's back.
    pub fn tamper(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        self.0.lock().inode(path).expect("the file exists").lock().tamper(change);
    }

    /// A checksum of every file's name and contents.
    pub fn digest(&self) -> u32 {
        let mut digest = crc32fast::Hasher::new();
        for (path, node) in self.0.lock().names.iter() {
            digest.update(path.as_bytes());
            node.iter().for_each(|inode| digest.update(inode.lock().bytes()));
        }
        digest.finalize()
    }
}

impl State {
    fn count_change(&mut self, path: &Path) -> Result<()> {
        let kind = match self.fault.take() {
            None => return Ok(()),
            Some((0, Fault::Fail(kind))) => {
                self.struck.changes += 1;
                kind
            }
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

    fn count_read(&mut self, path: &Path) -> Result<()> {
        let Some(reads) = self.read_fault else { return Ok(()) };
        self.read_fault = reads.checked_sub(1);
        if reads > 0 {
            return Ok(());
        }
        self.struck.reads += 1;
        let code = if self.rng.bool() { libc::EMFILE } else { libc::EIO };
        Err(Error::io("read", path, std::io::Error::from_raw_os_error(code)))
    }

    fn need(&mut self, path: &Path, bytes: u64) -> Result<()> {
        if bytes == 0 || bytes <= self.free_bytes() {
            return Ok(());
        }
        self.struck.for_want_of_space += 1;
        Err(Error::io("grow", path, ErrorKind::StorageFull))
    }

    fn free_bytes(&self) -> u64 {
        self.capacity.map_or(PLENTY, |capacity| capacity.saturating_sub(self.used_bytes()))
    }

    fn used_bytes(&self) -> u64 {
        let folders = self.names.iter().filter(|(_, node)| node.is_none()).count();
        let named = self.names.iter().filter_map(|(_, node)| node.clone());
        let open = self.handles.iter().filter_map(|file| Some(file.upgrade()?.inode.clone()));
        let mut seen = BTreeSet::new();
        let files = named.chain(open).filter(|inode| seen.insert(Arc::as_ptr(inode)));
        files.map(|inode| inode.lock().space()).sum::<u64>() + (folders * SECTOR) as u64
    }

    fn node(&self, path: &Path) -> Result<&Node> {
        self.names.get(path).ok_or_else(|| Error::io("find", path, ErrorKind::NotFound))
    }

    fn inode(&self, path: &Path) -> Result<Arc<Mutex<Inode>>> {
        self.node(path)?.clone().ok_or_else(|| Error::io("open", path, ErrorKind::IsADirectory))
    }

    fn relink(&mut self, remove: Option<&Path>, add: Option<(&Path, Node)>) -> Result<()> {
        let relink = Relink::new(remove, add);
        self.node(relink.folder())?;
        self.names.apply(&relink);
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

    /// Only a test moves the time.
    fn pause(&self, time: Duration) {
        self.0.lock().paused += time;
    }
}

impl Random for Sim {
    fn bits(&self) -> u128 {
        self.0.lock().rng.u128(..)
    }
}
