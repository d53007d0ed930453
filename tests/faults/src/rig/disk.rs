//! File systems of our own, which can fill up, freeze and lose power.

use std::fs::{self, File};
use std::mem;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Setter, ioctl, opcode};

use super::Site;
use super::process::run;

/// It is 0x8004587D on most machines.
const EXT4_IOC_SHUTDOWN: Opcode = opcode::read::<u32>(b'X', 125);
/// Writes neither the data nor the journal.
const EXT4_GOING_FLAGS_NOLOGFLUSH: u32 = 2;
const FILLER: &str = "filler";
const CANARY: &[u8] = b"written, and never synced";

/// A mounted file system. Whatever uses it has to be dropped first.
pub struct Disk {
    path: PathBuf,
    /// What `mount` takes before the path.
    source: Vec<String>,
    is_frozen: bool,
}

/// A file that was never synced. Its loss shows that a power cut has bitten.
pub struct Canary(PathBuf);

impl Canary {
    pub fn is_lost(&self) -> bool {
        fs::read(&self.0).ok().as_deref() != Some(CANARY)
    }
}

impl Disk {
    /// ext4, on a loop device over a sparse file.
    pub fn ext4(site: &Site, bytes: u64) -> Result<Disk> {
        let image = site.folder.join("disk.img");
        File::create(&image)?.set_len(bytes)?;
        let lazily = "lazy_itable_init=1,lazy_journal_init=1";
        run(Command::new("mkfs.ext4").args(["-q", "-E", lazily]).arg(&image))?;
        Disk::mounted(site, &["-o", "loop,noinit_itable", &image.to_string_lossy()])
    }

    pub fn tmpfs(site: &Site, bytes: u64) -> Result<Disk> {
        Disk::mounted(site, &["-t", "tmpfs", "-o", &format!("size={bytes}"), "tmpfs"])
    }

    fn mounted(site: &Site, source: &[&str]) -> Result<Disk> {
        let path = site.folder.join("disk");
        fs::create_dir(&path)?;
        run(Command::new("mount").args(source).arg(&path))
            .context("cannot run here, for want of a file system to mount")?;
        Ok(Disk {
            path,
            source: source.iter().map(|it| it.to_string()).collect(),
            is_frozen: false,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Stops ext4 dead. What was not synced is gone after [`Disk::remount`].
    #[allow(unsafe_code)]
    pub fn cut_power(&self) -> Result<()> {
        let root = self.open_root()?;
        // SAFETY: this request reads one `u32`, and writes nothing.
        unsafe { ioctl(root, Setter::<EXT4_IOC_SHUTDOWN, u32>::new(EXT4_GOING_FLAGS_NOLOGFLUSH)) }
            .context("cannot shut the file system down")
    }

    /// A shutdown or a freeze stops whichever file system it is sent to, so this makes sure that the
    /// path leads to ours.
    fn open_root(&self) -> Result<File> {
        let root = File::open(&self.path)?;
        let parent = fs::metadata(self.path.join(".."))?;
        assert_ne!(root.metadata()?.dev(), parent.dev(), "the image is not mounted");
        Ok(root)
    }

    /// Makes every write wait for [`Disk::thaw`]. A process that waits so cannot even be killed.
    pub fn freeze(&mut self) -> Result<()> {
        self.open_root()?;
        run(Command::new("fsfreeze").arg("--freeze").arg(&self.path))?;
        self.is_frozen = true;
        Ok(())
    }

    pub fn thaw(&mut self) -> Result<()> {
        if mem::take(&mut self.is_frozen) {
            run(Command::new("fsfreeze").arg("--unfreeze").arg(&self.path))?;
        }
        Ok(())
    }

    /// Gives all of the free space to a file, until [`Disk::make_room`].
    pub fn fill(&self) -> Result<()> {
        let file = File::options().create(true).append(true).open(self.path.join(FILLER))?;
        let mut step_bytes = 1 << 30;
        while step_bytes >= 4096 {
            match fallocate(&file, FallocateFlags::empty(), file.metadata()?.len(), step_bytes) {
                Err(Errno::NOSPC) => step_bytes /= 2,
                other => other?,
            }
        }
        Ok(())
    }

    pub fn make_room(&self) -> Result<()> {
        let filler = self.path.join(FILLER);
        if filler.exists() {
            fs::remove_file(filler)?;
        }
        Ok(())
    }

    /// Writes a file without syncing it, which would commit ext4's journal just before a cut, and
    /// hide a sync that the broker has left out.
    pub fn write_canary(&self) -> Result<Canary> {
        let path = self.path.join(format!("canary-{}", fastrand::u64(..)));
        fs::write(&path, CANARY)?;
        Ok(Canary(path))
    }

    pub fn remount(&self) -> Result<()> {
        run(Command::new("umount").arg(&self.path))?;
        run(Command::new("mount").args(&self.source).arg(&self.path))
    }

    /// The device's numbers, as `MAJOR:MINOR`.
    pub fn device(&self) -> Result<String> {
        let device = fs::metadata(&self.path)?.dev();
        Ok(format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device)))
    }

    pub fn used_bytes(&self) -> Result<u64> {
        let space = rustix::fs::statvfs(&self.path)?;
        Ok((space.f_blocks - space.f_bfree) * space.f_frsize)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if let Err(error) = run(Command::new("umount").arg(&self.path)) {
            eprintln!("{error:#}");
        }
    }
}
