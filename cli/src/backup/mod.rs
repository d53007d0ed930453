//! `tidelog backup` and `tidelog restore`, and the folder that lies between them.
//!
//! ```text
//! backup.json                      the last whole backup: its instant, and each file's size
//! files/logs/LOG/SEGMENT.VERSION   a segment, which may go on past that size
//! files/checkpoint.VERSION
//! ```
//!
//! A new backup only adds files and extends them, then replaces `backup.json` in one step, and then
//! deletes what that no longer names. So one that is cut short leaves the last as it was.

mod folder;
pub mod restore;
mod shelf;
pub mod take;
