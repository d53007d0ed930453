//! `tidelog restore`. The copy is made and verified in a folder of its own inside the new one, and is
//! moved into place only if it is whole.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use tidelog_broker::offline::Folder;

use super::folder;
use super::shelf::{Manifest, Shelf};
use crate::report::{Printer, Table, human};

const STAGE: &str = "restoring.tmp";
const LOCK: &str = "lock";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog restore --from /backups/tidelog --data-dir /var/lib/tidelog
  tidelog restore --from /backups/tidelog --data-dir /tmp/trial --dry-run")]
pub struct Args {
    /// The backup's folder, which is not changed
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
    /// The data folder to make. It must be new or empty
    #[arg(long, value_name = "DIR", env = "TIDELOG_DATA_DIR")]
    data_dir: PathBuf,
    /// Copy and verify everything, and then delete the copy
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    printer: Printer,
}

#[derive(Serialize)]
struct Restored {
    time: i64,
    files: u64,
    bytes: u64,
    dry_run: bool,
    /// What a start would take at once.
    expiring: Vec<Expiring>,
    #[serde(skip)]
    data_dir: PathBuf,
}

#[derive(Serialize)]
struct Expiring {
    topic: String,
    records: u64,
}

pub fn run(Args { from, data_dir, dry_run, printer }: Args) -> Result<()> {
    let shelf = Shelf::for_reading(&from)?;
    let Some(manifest) = &shelf.manifest else {
        bail!("{from:?} holds no whole backup: it has no backup.json")
    };
    let (stage, was_there) = (data_dir.join(STAGE), data_dir.exists());
    folder::check_unused(&data_dir, &[STAGE, LOCK])?;
    folder::create(&data_dir)?;
    let _lock = folder::lock(&data_dir.join(LOCK))?;
    let _ = fs::remove_dir_all(&stage);

    let restore = || {
        let expiring = stage_copy(&shelf, manifest, &stage)?;
        if !dry_run {
            move_in(&stage, &data_dir)?;
        }
        anyhow::Ok(expiring)
    };
    let outcome = restore();
    // Whatever stays is removed by the next try.
    let _ = fs::remove_dir_all(&stage);
    if dry_run || outcome.is_err() {
        let _ = fs::remove_file(data_dir.join(LOCK));
        let _ = (!was_there).then(|| fs::remove_dir(&data_dir));
    }
    let (expiring, time, files) = (outcome?, manifest.time, manifest.files.len() as u64);
    printer.print(&Restored { time, files, bytes: manifest.bytes(), dry_run, expiring, data_dir })
}

fn stage_copy(shelf: &Shelf, manifest: &Manifest, stage: &Path) -> Result<Vec<Expiring>> {
    const DAMAGED: &str = "the backup is damaged, so nothing was restored";
    for item in &manifest.files {
        let (from, to) = (shelf.place_of(item), stage.join(&item.path));
        folder::create(to.parent().expect("it is in a folder"))?;
        let source =
            File::open(&from).with_context(|| format!("{DAMAGED}: cannot read {from:?}"))?;
        let copy = |mut file: File| {
            io::copy(&mut source.take(item.bytes), &mut file)
                .and_then(|len| file.sync_all().map(|()| len))
        };
        let len = File::create(&to)
            .and_then(copy)
            .with_context(|| format!("cannot copy {from:?} to {to:?}"))?;
        ensure!(
            len == item.bytes,
            "{DAMAGED}: {from:?} has {len} bytes, and should have {}",
            item.bytes
        );
    }
    folder::sync_tree(stage)?;
    let copy = Folder::open(stage).context(DAMAGED)?;
    let damage = copy.verify()?.damage;
    if let Some(first) = damage.first() {
        let cause = first.cause.replace(&*std::path::absolute(stage)?.to_string_lossy(), "files");
        bail!(
            "{DAMAGED}: {cause} ({} in all); `tidelog backup --full` copies it afresh",
            human::count(damage.len() as u64, "place")
        );
    }
    Ok(copy
        .finish_restore()?
        .into_iter()
        .map(|it| Expiring { topic: it.topic, records: it.records })
        .collect())
}

/// No broker starts on logs without a checkpoint, so that goes last.
fn move_in(stage: &Path, data_dir: &Path) -> Result<()> {
    for name in ["logs", "checkpoint"] {
        fs::rename(stage.join(name), data_dir.join(name))
            .with_context(|| format!("cannot move {name} into {data_dir:?}"))?;
        folder::sync(data_dir)?;
    }
    folder::sync(&data_dir.join(".."))
}

impl fmt::Display for Restored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (bytes, files, time) =
            (human::bytes(self.bytes), human::count(self.files, "file"), human::time(self.time));
        let verb = if self.dry_run { "verified" } else { "verified and restored" };
        writeln!(f, "{verb} {bytes} in {files}, as of {time}")?;
        if self.expiring.is_empty() {
            return writeln!(
                f,
                "no record is past its TTL yet; `--set retention.paused=true` keeps it so"
            );
        }
        let mut table = Table::with_header(&["TOPIC", "RECORDS"]);
        self.expiring.iter().for_each(|it| _ = table.row(&[&it.topic, &it.records]));
        writeln!(
            f,
            "\nThese records are past their TTL or size cap, and would expire as soon as the broker starts:\n\n{table}"
        )?;
        writeln!(
            f,
            "To keep them, start it with expiry paused, and lengthen their TTLs before the next start:\n"
        )?;
        writeln!(f, "  tidelog serve --data-dir {:?} --set retention.paused=true", self.data_dir)
    }
}
