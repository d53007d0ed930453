//! The calls to the system that the standard library lacks. All of the broker's `unsafe` is here.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use bytes::Bytes;
use rustix::io::{pread, retry_on_intr};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Maps the whole of a file that nobody changes.
pub fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: the mapping is sound while the file is neither written nor truncated. Only index
    // files are mapped; they are renamed into place when complete, and from then on only unlinked.
    // The data folder's lock keeps other brokers away.
    let map = unsafe { memmap2::Mmap::map(file) }?;
    Ok(Bytes::from_owner(map))
}

/// Reads up to `max_len` bytes at `position` into the spare capacity of `buffer`, and returns how many.
pub fn read_more(
    file: &File,
    buffer: &mut Vec<u8>,
    position: u64,
    max_len: usize,
) -> io::Result<usize> {
    let len = max_len.min(buffer.capacity() - buffer.len());
    let read = || Ok(pread(file, &mut buffer.spare_capacity_mut()[..len], position)?.0.len());
    let read = retry_on_intr(read)?;
    // SAFETY: `pread` has filled this many bytes at the front of the spare capacity.
    unsafe { buffer.set_len(buffer.len() + read) };
    Ok(read)
}

#[cfg(target_os = "linux")]
pub fn stop_reading_ahead(file: &File) {
    // The call is only advice to the kernel, so a failure does not matter.
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::Random);
}

#[cfg(not(target_os = "linux"))]
pub fn stop_reading_ahead(_: &File) {}

/// Starts writing a range to the disk without waiting. The next sync reports any failure.
#[cfg(target_os = "linux")]
pub fn start_writeback(file: &File, position: u64, len: u64) {
    use std::os::fd::AsRawFd;
    let (descriptor, flags) = (file.as_raw_fd(), libc::SYNC_FILE_RANGE_WRITE);
    // SAFETY: the descriptor is open for as long as `file` is borrowed, and no memory is passed.
    unsafe { libc::sync_file_range(descriptor, position as _, len as _, flags) };
}

#[cfg(not(target_os = "linux"))]
pub fn start_writeback(_: &File, _: u64, _: u64) {}

#[cfg(target_os = "linux")]
pub fn evict(file: &File, position: u64, len: u64) {
    // The call is only advice to the kernel, so a failure does not matter.
    let _ = rustix::fs::fadvise(file, position, len.try_into().ok(), rustix::fs::Advice::DontNeed);
}

#[cfg(not(target_os = "linux"))]
pub fn evict(_: &File, _: u64, _: u64) {}

/// Lets the process open as many files as the system allows it, and returns how many that is.
pub fn raise_open_file_limit() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let try_limit = |it| setrlimit(Resource::Nofile, Rlimit { current: Some(it), maximum }).is_ok();
    highest_limit(current, maximum, try_limit).try_into().unwrap_or(usize::MAX)
}

/// `None` stands for no limit. macOS reports no maximum, but refuses more than the kernel allows
/// one process, so lower limits are tried in turn.
fn highest_limit(
    current: Option<u64>,
    maximum: Option<u64>,
    try_limit: impl Fn(u64) -> bool,
) -> u64 {
    const FIRST_GUESS: u64 = 1 << 22;
    let Some(current) = current else { return u64::MAX };
    let first = maximum.map_or(FIRST_GUESS, |it| it.min(FIRST_GUESS));
    let limits = std::iter::successors(Some(first), |it| Some(it * 3 / 4));
    limits.take_while(|it| *it > current).find(|it| try_limit(*it)).unwrap_or(current)
}

/// Returns true if no other descriptor, in any process, has the file open, and false if that cannot
/// be told.
#[cfg(target_os = "linux")]
pub fn is_only_descriptor(file: &File) -> bool {
    use std::os::fd::AsRawFd;
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: the descriptor is open for as long as `file` is borrowed, and no memory is passed.
    let set =
        |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) } == 0;
    // Linux grants a write lease only to a file's sole descriptor. Breaking a lease sends SIGIO,
    // which would end the process, so a signal that is ignored by default is chosen instead.
    set(F_SETSIG, libc::SIGURG)
        && set(libc::F_SETLEASE, libc::F_WRLCK)
        && set(libc::F_SETLEASE, libc::F_UNLCK)
}

#[cfg(not(target_os = "linux"))]
pub fn is_only_descriptor(_: &File) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_open_file_limit_rises_to_what_the_kernel_takes() {
        assert_eq!(highest_limit(Some(1024), Some(524_288), |_| true), 524_288);
        assert_eq!(highest_limit(Some(256), Some(256), |_| true), 256);
        assert_eq!(highest_limit(Some(256), None, |_| false), 256);
        assert_eq!(highest_limit(None, None, |_| false), u64::MAX);
        let on_macos = highest_limit(Some(256), None, |it| it <= 24_576);
        assert!((18_432..=24_576).contains(&on_macos), "{on_macos}");
    }
}
