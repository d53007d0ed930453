//! Limits on the broker's memory and disk speed, with either version of Linux's control groups.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Broker, Disk};

const ROOT: &str = "/sys/fs/cgroup";

/// The broker has to be dropped before this is.
pub struct Cgroup {
    folders: Vec<PathBuf>,
}

impl Cgroup {
    /// Caps memory, with the page cache and without swap, and the bytes written to `disk` a second.
    pub fn new(memory_bytes: u64, disk: &Disk, write_rate: u64) -> Result<Cgroup> {
        let (mut cgroup, root) = (Cgroup { folders: Vec::new() }, Path::new(ROOT));
        let device = disk.device()?;
        if root.join("cgroup.controllers").exists() {
            // Version 2 lets no group that has processes limit its children, so ours will not do.
            set(root, "cgroup.subtree_control", "+memory +io")?;
            let group = cgroup.create(root)?;
            set(&group, "memory.max", memory_bytes)?;
            set(&group, "io.max", format!("{device} wbps={write_rate}"))?;
            if group.join("memory.swap.max").exists() {
                set(&group, "memory.swap.max", 0)?;
            }
        } else {
            let memory = cgroup.create(&own_group("memory")?)?;
            set(&memory, "memory.limit_in_bytes", memory_bytes)?;
            set(&memory, "memory.swappiness", 0)?;
            let io = cgroup.create(&own_group("blkio")?)?;
            set(&io, "blkio.throttle.write_bps_device", format!("{device} {write_rate}"))?;
        }
        Ok(cgroup)
    }

    fn create(&mut self, parent: &Path) -> Result<PathBuf> {
        let folder = parent.join(format!("tidelog-faults-{}", std::process::id()));
        fs::create_dir(&folder)
            .with_context(|| format!("cannot run here, for want of a cgroup in {parent:?}"))?;
        self.folders.push(folder.clone());
        Ok(folder)
    }

    /// Has `broker` start inside.
    pub fn confine(&self, broker: &mut Broker) {
        for folder in &self.folders {
            broker.prepare_with(&format!("echo $$ > '{}/cgroup.procs'", folder.display()));
        }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for folder in &self.folders {
            if let Err(error) = fs::remove_dir(folder) {
                eprintln!("cannot remove {folder:?}: {error}");
            }
        }
    }
}

/// This process's group under a controller of version 1. A group inside it keeps its limits.
fn own_group(controller: &str) -> Result<PathBuf> {
    let groups = fs::read_to_string("/proc/self/cgroup")?;
    let own = groups.lines().find_map(|line| line.split_once(&format!(":{controller}:/")));
    let (_, own) = own.with_context(|| format!("cannot run without the {controller} cgroup"))?;
    let root = Path::new(ROOT).join(controller);
    // A container sees its own group as the root.
    Ok(Some(root.join(own)).filter(|own| own.exists()).unwrap_or(root))
}

fn set(group: &Path, file: &str, value: impl ToString) -> Result<()> {
    let path = group.join(file);
    fs::write(&path, value.to_string()).with_context(|| format!("cannot run without {path:?}"))
}
