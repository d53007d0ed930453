//! The files of a broker's data folder at one instant. `tidelog backup` keeps them in a folder.

use std::sync::Arc;

use bytes::Bytes;
use tidelog_proto::v1;
use tonic::Streaming;

use crate::call::{call, required};
use crate::transport::{Effect, Transport};
use crate::{Admin, Result, Timestamp};

/// A file of a backup. Two files with the same path and version differ only in their length.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackupFile {
    /// Its place in a data folder, with `/` between the names.
    pub path: String,
    /// Distinguishes the file from others that have had the same path.
    pub version: u32,
    /// Its size.
    pub bytes: u64,
}

impl BackupFile {
    /// Describes a file that an earlier backup listed.
    pub fn new(path: impl Into<String>, version: u32, bytes: u64) -> BackupFile {
        BackupFile { path: path.into(), version, bytes }
    }
}

/// A backup that is being sent. The broker keeps its files until it is dropped.
#[derive(Debug)]
#[non_exhaustive]
pub struct Backup {
    /// Distinguishes this broker's data from any other's.
    pub cluster_id: String,
    /// The instant that the backup shows.
    pub time: Timestamp,
    /// All of its files.
    pub files: Vec<BackupFile>,
    transport: Arc<Transport>,
    chunks: Streaming<v1::BackupResponse>,
}

/// Bytes of a backup that the caller lacks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BackupChunk {
    /// An index into [`Backup::files`].
    pub file: usize,
    /// Where in that file they belong.
    pub position: u64,
    /// The bytes.
    pub data: Bytes,
}

impl Backup {
    /// The next chunk, in order, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<BackupChunk>> {
        let chunk = self.chunks.message().await;
        let chunk = chunk.map_err(|status| self.transport.error(Effect::Reads, &status))?;
        Ok(chunk.map(|it| BackupChunk {
            file: it.file as usize,
            position: it.position,
            data: it.data,
        }))
    }
}

impl Admin {
    /// Begins a backup. The broker does not send the bytes that the caller has in the `held` files.
    pub async fn backup(&self, held: &[BackupFile]) -> Result<Backup> {
        let to_wire = |BackupFile { path, version, bytes }| v1::BackupFile { path, version, bytes };
        let request = v1::BackupRequest { held: held.iter().cloned().map(to_wire).collect() };
        let client = self.client.on_own_connection();
        let mut chunks = call!(client, Reads, admin.backup(request)).await?;
        let transport = client.transport();
        let plan = chunks.message().await;
        let plan = plan.map_err(|status| transport.error(Effect::Reads, &status))?;
        let v1::BackupResponse { cluster_id, time, files, .. } = required(plan, "plan")?;
        let files =
            files.into_iter().map(|it| BackupFile::new(it.path, it.version, it.bytes)).collect();
        Ok(Backup { cluster_id, time: Timestamp(time), files, transport, chunks })
    }
}
