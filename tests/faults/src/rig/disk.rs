//! File systems of our own, which can fill up and lose power.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::ioctl::{Opcode, Setter, ioctl, opcode};

use super::Site;
use super::process::run;

/// It is 0x8004587D on most machines.
const EXT4_IOC_SHUTDOWN: Opcode = opcode::read::<u32>(b'X', 125);
/// Writes neither the data nor the journal.
const EXT4_GOING_FLAGS_NOLOGFLUSH: u32 = 2;

/// A mounted file system. Whatever uses it has to be dropped first.
pub struct Disk {
    path: PathBuf,
    /// What `mount` takes before the path.
    source: Vec<String>,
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
        Ok(Disk { path, source: source.iter().map(|it| it.to_string()).collect() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Stops ext4 dead. What was not synced is gone after [`Disk::remount`].
    #[allow(unsafe_code)]
    pub fn cut_power(&self) -> Result<()> {
        let root = File::open(&self.path)?;
        let parent = fs::metadata(self.path.join(".."))?;
        // The request stops whichever file system it is sent to.
        assert_ne!(root.metadata()?.dev(), parent.dev(), "the image is not mounted");
        // SAFETY: this request reads one `u32`, and writes nothing.
        unsafe { ioctl(root, Setter::<EXT4_IOC_SHUTDOWN, u32>::new(EXT4_GOING_FLAGS_NOLOGFLUSH)) }
            .context("cannot shut the file system down")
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
