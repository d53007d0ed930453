//! Incremental backups of a broker under load. Each is restored and served, and what that holds is
//! checked against the history.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tidelog_client::{Client, TransactionState};

use super::wait_up_to;
use crate::rig::{Broker, Process, Rig, Site, UnderLoad};
use crate::workload::Load;

/// It goes on until a backup has caught a transaction half way, but not for ever.
const MAX_BACKUPS: u32 = 200;

pub async fn run(site: &Site, backups: u32) -> Result<()> {
    let mut rig = Rig::start(site, Broker::new(site, &site.folder), Load::default()).await?;
    let (mut restored, mut caught) = (Vec::new(), 0);
    while restored.len() < backups as usize || caught == 0 {
        ensure!(
            restored.len() < backups.max(MAX_BACKUPS) as usize,
            "no backup has met an open transaction"
        );
        wait_up_to(600).await;
        let (began, folder) = (rig.workload.history_len(), tempfile::tempdir_in(&site.folder)?);
        tidelog(site, &["backup", "--to=backup", "--broker", rig.client.address()]).await?;
        tidelog(
            site,
            &["restore", "--from=backup", &format!("--data-dir={}/data", folder.path().display())],
        )
        .await?;
        let mut broker =
            Broker::new(&Site { folder: folder.path().to_owned(), ..site.clone() }, folder.path());
        broker.spawn()?;
        let client = Client::connect(broker.listening().await?.grpc.to_string()).await?;
        for open in client
            .admin()
            .list_transactions()
            .await?
            .iter()
            .filter(|it| it.state == TransactionState::Open)
        {
            client.admin().abort_transaction(&open.id).await?;
            caught += 1;
        }
        restored.push(rig.workload.read_restored(&client, began).await?);
    }
    println!("  {} backups under load, which caught {caught} transactions open", restored.len());
    rig.finish().await?;
    (1..).zip(restored).try_for_each(|(number, it)| {
        rig.workload.audit_restored(it).with_context(|| format!("in backup {number}"))
    })
}

async fn tidelog(site: &Site, args: &[&str]) -> Result<()> {
    let mut command = Process::command(&site.binary);
    command.args(args).current_dir(&site.folder).stdout(Stdio::null());
    let status = tokio::task::spawn_blocking(move || command.status()).await??;
    ensure!(status.success(), "`tidelog {}` ended with {status}", args.join(" "));
    Ok(())
}
