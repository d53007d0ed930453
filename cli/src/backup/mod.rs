//! `tidelog backup` and `tidelog restore`, and the backup folder that they share.
//!
//! Each run of `backup` adds a restore *point*, which is the whole broker at one instant. A point
//! is a list of files and their sizes. A segment only ever grows, so several points can share one
//! copy of it, and each uses as many bytes from its start as it lists.
//!
//! ```text
//! backup.json                      the points, oldest first
//! files/logs/LOG/SEGMENT.VERSION   a segment, which may go on past the size that a point lists
//! files/checkpoint.VERSION
//! ```
//!
//! A backup only adds files and extends them, then replaces `backup.json` in one step, and then deletes
//! the files that no point names any more. So a backup that is cut short leaves every point as it was.

mod folder;
mod list;
mod manifest;
pub mod restore;
mod stage;
mod store;
pub mod take;
