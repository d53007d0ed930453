//! `tidelog backup` and `tidelog restore`, and the folder that lies between them.
//!
//! Each run of `backup` adds a *point*, which is the whole broker at one instant. A point is a list of
//! files and their sizes. Segments only ever grow, so points share a file and each uses a prefix of it.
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
