//! Checks whether an output can take a write or has lost its reader, without writing to it.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// Waits until `output` can be written to or its reader has gone. The flags say which.
pub fn wait(output: &impl AsFd, timeout: &Timespec) -> io::Result<PollFlags> {
    let mut watched = [PollFd::new(output, PollFlags::OUT)];
    match poll(&mut watched, Some(timeout)) {
        Ok(_) => Ok(watched[0].revents()),
        Err(Errno::INTR) => Ok(PollFlags::empty()),
        Err(error) => Err(error.into()),
    }
}

/// Fails as a write would if the reader has gone, for when there is nothing to write.
pub fn check_reader(output: &impl AsFd) -> io::Result<()> {
    if wait(output, &Timespec::default())?.intersects(PollFlags::ERR | PollFlags::HUP) {
        return Err(ErrorKind::BrokenPipe.into());
    }
    Ok(())
}
