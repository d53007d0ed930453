//! Sends a backup: its plan, and then the bytes that the caller lacks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidelog_broker::access::{Access, Backup};
use tidelog_broker::{stopping, threads};
use tidelog_proto::to_status;
use tidelog_proto::v1::{BackupFile, BackupRequest, BackupResponse};
use tidelog_protocol::{ErrorKind, Result};

use tokio::time::timeout;
use tonic::Status;

use super::Service;
use super::wire::{Inbound, Outbound};
use crate::net::Packet;

const CHUNK_BYTES: u64 = 1 << 20;
/// A backup keeps expired segments on the disk, so one that has stalled is ended.
const STALL_TIMEOUT: Duration = Duration::from_secs(300);

pub async fn send(
    service: &Service,
    mut inbound: Inbound,
    outbound: &Outbound,
) -> Result<(), Status> {
    service.access.require_admin().map_err(to_status)?;
    let (request, permits): (BackupRequest, _) =
        inbound.only().await?.decode(&inbound.peer).await?;
    let backup = service.access.run_async(|access| async move { access.back_up().await }).await;
    let backup = Arc::new(backup.map_err(to_status)?);
    let starts = starts(&backup, request.held);
    drop(permits);
    let files = backup.files.list.iter().map(|it| BackupFile {
        path: it.path.clone(),
        version: it.version,
        bytes: it.len,
    });
    outbound.send_message(&BackupResponse {
        cluster_id: backup.cluster_id.to_string(),
        time: backup.time.0,
        files: files.collect(),
        ..BackupResponse::default()
    });
    let sending = async {
        for (file, mut position) in starts.into_iter().enumerate() {
            while position < backup.files.list[file].len {
                position += send_chunk(service, &backup, file, position, outbound).await?;
            }
        }
        Ok(())
    };
    let outcome = service.stop.run_until_cancelled(sending).await;
    let outcome = outcome.unwrap_or_else(|| Err(stopping()));
    let finish = move |access: &Access| {
        access.note_backup(backup.time, &outcome);
        // Dropping the backup can delete expired segments, so that happens on this thread.
        drop(backup);
        outcome
    };
    service.access.run(finish).await.map_err(to_status)
}

/// Where to start sending each file: after the bytes that the caller already holds.
fn starts(backup: &Backup, held: Vec<BackupFile>) -> Vec<u64> {
    let held: BTreeMap<_, _> = held.iter().map(|it| ((&it.path, it.version), it.bytes)).collect();
    backup
        .files
        .list
        .iter()
        .map(|it| held.get(&(&it.path, it.version)).copied().unwrap_or(0))
        .collect()
}

/// Returns how many bytes were sent.
async fn send_chunk(
    service: &Service,
    backup: &Arc<Backup>,
    file: usize,
    position: u64,
    outbound: &Outbound,
) -> Result<u64> {
    let stalled = |_| {
        ErrorKind::Unavailable
            .because("the backup was ended, because its caller took nothing for five minutes")
    };
    timeout(STALL_TIMEOUT, outbound.ready()).await.map_err(stalled)?;
    service.access.require_admin()?;
    let (planned, read) = (backup.clone(), backup.clone());
    let len = threads::run(move || planned.files.plan_read(file, position, CHUNK_BYTES)).await?;
    let mut permit = outbound.memory.acquire(len).await;
    let data =
        threads::run_async(async move { read.files.read(file, position, len).await }).await?;
    // Another node may have sent one entry that is larger than was planned.
    permit.resize(len.max(data.len() as u64));
    let (sent, mut packet) = (data.len() as u64, Packet::default());
    let chunk = BackupResponse { file: file as u32, position, data, ..BackupResponse::default() };
    packet.push_message(&chunk, Packet::default());
    outbound.send(packet, permit);
    Ok(sent)
}
