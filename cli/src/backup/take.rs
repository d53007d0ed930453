//! `tidelog backup`. It tells the broker which files the backup folder already has, copies the
//! bytes that are missing, and then adds a point to the manifest.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tidelog_client::{Backup, BackupFile};

use super::folder;
use super::manifest::{FileEntry, Point};
use super::store::BackupStore;
use crate::connection::Connection;
use crate::report::{Printer, human};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog backup --to /backups/tidelog
  tidelog backup --to /backups/tidelog --keep 30
  tidelog backup --to /backups/tidelog -b broker.example.com:7470 --tls --user admin")]
pub struct Args {
    /// A folder on this machine. If it has earlier points, only what is new is copied
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// How many points the folder keeps, this one included [default: 7, or as last given for
    /// the folder if that is more]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=1000))]
    keep: Option<u16>,
    /// Copy every file again, as after `restore --dry-run` has found damage
    #[arg(long)]
    full: bool,
    /// Take over a backup of other data, such as the one that this broker was restored from. Its
    /// points stay until newer ones push them out
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<()> {
    let admin = args.connection.admin().await?;
    let mut store = BackupStore::for_writing(&args.to)?;
    let present = if args.full || args.replace { Vec::new() } else { store.files_present()? };
    let known = present.iter().map(|it| BackupFile::new(&it.path, it.version, it.bytes));
    let mut backup = admin.backup(&Vec::from_iter(known)).await?;
    let last = store.manifest.points.last();
    ensure!(
        args.replace || last.is_none_or(|last| last.cluster_id == backup.cluster_id),
        "{:?} holds a backup of other data, or from before a restore, whose points this broker's \
         would push out; choose another folder, or give --replace",
        args.to
    );
    let files = backup.files.iter().map(|it| FileEntry {
        path: it.path.clone(),
        version: it.version,
        bytes: it.bytes,
    });
    let (cluster_id, time) = (backup.cluster_id.clone(), backup.time.0);
    let point = Point { cluster_id, time, files: files.collect() };
    point.check_paths()?;
    let copied = copy(&mut backup, &point, &present, &store).await;
    let copied =
        copied.context("the backup was cut short, and any earlier points are as they were")?;

    let (files, bytes) = (point.files.len() as u64, point.bytes());
    store.commit(point, args.keep)?;
    let points = store.manifest.points.len() as u64;
    let text = format!(
        "backed up {} in {}, as of {}; {} had to be copied, and the folder has {}\n",
        human::bytes(bytes),
        human::count(files, "file"),
        human::exact_time(time),
        human::bytes(copied),
        human::count(points, "point")
    );
    let fields = json!({
        "time": time, "files": files, "bytes": bytes, "copied_bytes": copied, "points": points,
    });
    args.printer.print(fields, text)
}

/// Copies the parts of the point's files that are not `present`. Returns how many bytes that was.
async fn copy(
    backup: &mut Backup,
    point: &Point,
    present: &[FileEntry],
    store: &BackupStore,
) -> Result<u64> {
    let present: BTreeMap<_, _> = present.iter().map(|it| (store.path_of(it), it.bytes)).collect();
    let start_of = |item| present.get(&store.path_of(item)).copied().unwrap_or(0);
    let total = point.files.iter().map(|it| it.bytes.saturating_sub(start_of(it))).sum();
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}");
    let (progress, listed) = (ProgressBar::new(total).with_style(style?), store.listed());
    for (index, item) in point.files.iter().enumerate().filter(|(_, it)| start_of(it) < it.bytes) {
        let (final_path, mut position) = (store.path_of(item), start_of(item));
        // A file is extended in place only if the manifest lists it, because then the manifest says
        // how much of it is sound after an interruption. Any other file is written under a
        // temporary name.
        let in_place = position > 0 && listed.contains_key(&final_path);
        let path =
            if in_place { final_path.clone() } else { final_path.with_added_extension("part") };
        let failed = || format!("cannot write {path:?}");
        folder::create(path.parent().expect("it is in a folder"))?;
        if position > 0 && !in_place {
            fs::rename(&final_path, &path).with_context(failed)?;
            folder::sync(path.parent().expect("it is in a folder"))?;
        }
        // If the broker's file is shorter than the stored one, an earlier point still needs the
        // stored file's tail.
        let keeps_tail = position == 0
            && listed.contains_key(&final_path)
            && final_path.metadata().is_ok_and(|it| it.len() > item.bytes);
        if keeps_tail {
            fs::copy(&final_path, &path).with_context(failed)?;
        }
        let file = File::options()
            .create(true)
            .write(true)
            .truncate(position == 0 && !keeps_tail)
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
        if keeps_tail { Ok(()) } else { file.set_len(item.bytes) }
            .and_then(|()| file.sync_all())
            .and_then(|()| fs::rename(&path, &final_path))
            .with_context(failed)?;
    }
    progress.finish_and_clear();
    // Reading to the end of the stream ensures that the broker is ready for the next backup.
    ensure!(backup.next().await?.is_none(), "the broker sent more than it had announced");
    Ok(total)
}
