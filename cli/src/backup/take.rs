//! `tidelog backup`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tidelog_client::{Backup, BackupFile};

use super::folder;
use super::shelf::{Item, Manifest, Shelf};
use crate::connection::Connection;
use crate::report::{Done, Printer, human};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog backup --to /backups/tidelog
  tidelog backup --to /backups/tidelog -b broker.example.com:7470 --tls --user admin")]
pub struct Args {
    /// A folder on this machine. If it has an earlier backup, only what is new is copied, and that one is replaced
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// Copy every file again, as after `restore --dry-run` has found damage
    #[arg(long)]
    full: bool,
    /// Replace a backup of other data, such as the one that this broker was restored from
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<()> {
    let admin = args.connection.connect().await?.admin();
    let mut shelf = Shelf::for_writing(&args.to)?;
    let held = if args.full || args.replace { Vec::new() } else { shelf.held()? };
    let mut backup = admin
        .backup(&Vec::from_iter(
            held.iter().map(|it| BackupFile::new(&it.path, it.version, it.bytes)),
        ))
        .await?;
    ensure!(
        args.replace
            || shelf.manifest.as_ref().is_none_or(|last| last.cluster_id == backup.cluster_id),
        "{:?} holds a backup of other data, or from before a restore, which this one would replace; choose another folder, or give --replace",
        args.to
    );
    let files = backup.files.iter().map(|it| Item {
        path: it.path.clone(),
        version: it.version,
        bytes: it.bytes,
    });
    let manifest = Manifest::new(backup.cluster_id.clone(), backup.time.0, files.collect())?;
    let copied = copy(&mut backup, &manifest, &held, &shelf).await;
    let copied = copied.context("the backup was cut short, and any earlier one is as it was")?;

    let (time, files, bytes) = (manifest.time, manifest.files.len() as u64, manifest.bytes());
    shelf.commit(manifest)?;
    let text = format!(
        "backed up {} in {}, as of {}; {} had to be copied",
        human::bytes(bytes),
        human::count(files, "file"),
        human::time(time),
        human::bytes(copied)
    );
    args.printer.print(&Done {
        fields: json!({ "time": time, "files": files, "bytes": bytes, "copied_bytes": copied }),
        text,
    })
}

/// Tells how many bytes that was.
async fn copy(
    backup: &mut Backup,
    manifest: &Manifest,
    held: &[Item],
    shelf: &Shelf,
) -> Result<u64> {
    let held: BTreeMap<_, _> = held.iter().map(|it| (shelf.place_of(it), it.bytes)).collect();
    let start_of = |item| held.get(&shelf.place_of(item)).copied().unwrap_or(0);
    let total = manifest.files.iter().map(|it| it.bytes.saturating_sub(start_of(it))).sum();
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}");
    let (progress, listed) = (ProgressBar::new(total).with_style(style?), shelf.listed());
    for (index, item) in manifest.files.iter().enumerate().filter(|(_, it)| start_of(it) < it.bytes)
    {
        let (place, mut position) = (shelf.place_of(item), start_of(item));
        let in_place = position > 0 && listed.contains(&place);
        let path = if in_place { place.clone() } else { place.with_added_extension("part") };
        let failed = || format!("cannot write {path:?}");
        folder::create(path.parent().expect("it is in a folder"))?;
        if position > 0 && !in_place {
            fs::rename(&place, &path).with_context(failed)?;
            folder::sync(path.parent().expect("it is in a folder"))?;
        }
        // The last backup still needs the rest of a file that the broker now has less of.
        let keeps_rest = position == 0
            && listed.contains(&place)
            && place.metadata().is_ok_and(|it| it.len() > item.bytes);
        if keeps_rest {
            fs::copy(&place, &path).with_context(failed)?;
        }
        let file = File::options()
            .create(true)
            .write(true)
            .truncate(position == 0 && !keeps_rest)
            .open(&path)
            .with_context(failed)?;
        while position < item.bytes {
            let chunk =
                backup.next().await?.filter(|it| (it.file, it.position) == (index, position));
            let data = chunk.context("the broker did not send what it had announced")?.data;
            file.write_all_at(&data, position).with_context(failed)?;
            position += data.len() as u64;
            progress.inc(data.len() as u64);
        }
        if keeps_rest { Ok(()) } else { file.set_len(item.bytes) }
            .and_then(|()| file.sync_all())
            .and_then(|()| fs::rename(&path, &place))
            .with_context(failed)?;
    }
    progress.finish_and_clear();
    // The broker can take another once it has ended this one.
    ensure!(backup.next().await?.is_none(), "the broker sent more than it had announced");
    Ok(total)
}
