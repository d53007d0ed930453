//! `tidelog backup` and `tidelog restore`. Backups under load are checked in `tests/faults`.

mod expiry;
mod points;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::access::locked;
use crate::cli::Shell;
use crate::harness::{Broker, eventually};

const EVERYTHING: &str = "consume t -e --json -p 0";

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    paths.flat_map(|it| if it.is_dir() { files_in(&it) } else { vec![it] }).collect()
}

/// The backup's first segment of the only topic.
fn segment(broker: &Broker) -> PathBuf {
    let id = broker.json("topic describe t")["id"].as_str().unwrap().to_owned();
    files_in(&broker.folder().join(format!("copy/files/logs/{id}-0"))).into_iter().min().unwrap()
}

/// Replaces its data with the backup's latest point, and returns what `restore` said.
fn restore(broker: &mut Broker) -> String {
    restore_with(broker, "")
}

fn restore_with(broker: &mut Broker, flags: &str) -> String {
    broker.kill();
    fs::remove_dir_all(broker.data_dir()).unwrap();
    let said = broker.ok(&format!("restore --from copy --data-dir data{flags}"));
    broker.restart();
    said
}

fn fill(broker: &Broker, lines: usize) {
    for _ in 0..lines / 100 {
        broker
            .sh("produce t -p 0")
            .stdin(format!("{}\n", "x".repeat(999)).repeat(100))
            .run()
            .success();
    }
}

#[test]
fn a_restored_broker_is_as_it_was_at_the_last_backup() {
    let mut broker = locked(&[]);
    broker.ok("topic create t -p 2 -c segment.bytes=256KiB -c durability=async");
    broker.ok("topic create gone");
    broker.put_numbers("gone", 0, 0..3);
    fill(&broker, 1000);
    let first = broker.json("backup --to copy");
    assert_eq!(first["copied_bytes"], first["bytes"]);

    broker.put_numbers("t", 0, 0..10);
    for line in ["topic delete gone --yes", "consume t -g g -n 7", "acl grant ann read --topic t"] {
        broker.ok(line);
    }
    let second = broker.json("backup --to copy");
    assert!(second["copied_bytes"].as_u64().unwrap() < 20_000, "{second}");

    // The segment in which the trim ends is rewritten, and so is the only one to be copied again.
    broker.ok("topic trim t -p 0 --before 500 --yes");
    let third = broker.json("backup --to copy --keep 1");
    assert!(
        third["copied_bytes"].as_u64().unwrap() < 256 << 10
            && third["bytes"].as_u64() < first["bytes"].as_u64(),
        "{third}"
    );
    assert_eq!(third["files"], files_in(&broker.folder().join("copy/files")).len());
    let look = |broker: &Broker| {
        ([EVERYTHING, "topic list", "acl list"].map(|it| broker.ok(it)), broker.committed("g"))
    };
    let before = look(&broker);
    broker.put_numbers("t", 0, 10..20);

    restore(&mut broker);
    assert!(look(&broker) == before);
    broker.put_numbers("t", 0, 20..21);
    broker.ok("backup --to copy --replace");
    restore(&mut broker);
    assert_eq!(broker.ok("consume t -p 0 -o -2 -e"), "9\n20\n");
}

#[test]
fn a_compacted_topic_and_an_open_transaction_come_back_as_after_a_crash() {
    let mut broker = Broker::start();
    broker.ok("topic create t --compact");
    broker.put(
        "t",
        (0..50).map(|it| json!({ "key": (it % 2).to_string(), "value": it.to_string() })),
    );
    broker.ok("backup --to copy");
    broker.ok("topic compact t");
    let mut open = broker.sh("produce t --atomic -k 0").spawn();
    open.write("never\n");
    eventually("it is written", || broker.ok("consume t -e --uncommitted").contains("never"));
    broker.ok("backup --to copy");
    open.wait().success();

    restore(&mut broker);
    broker.ok(&format!("txn abort {}", broker.json("txn list --open")[0]["id"].as_str().unwrap()));
    assert_eq!(broker.ok("consume t -e"), "48\n49\n");
}

#[test]
fn damage_to_a_backup_restores_nothing_and_a_full_one_mends_it() {
    let broker = Broker::start();
    broker.ok("topic create t");
    fill(&broker, 100);
    broker.ok("backup --to copy");
    let path = segment(&broker);
    let harms: [fn(&Path); 3] = [
        |path| {
            fs::write(
                path,
                Vec::from_iter(
                    fs::read(path)
                        .unwrap()
                        .iter()
                        .enumerate()
                        .map(|(at, it)| it ^ u8::from(at == 5000)),
                ),
            )
            .unwrap()
        },
        |path| fs::write(path, &fs::read(path).unwrap()[..5000]).unwrap(),
        |path| fs::remove_file(path).unwrap(),
    ];
    for (harm, remedy) in
        harms.into_iter().zip(["backup --to copy --full", "backup --to copy", "backup --to copy"])
    {
        harm(&path);
        let complaint = broker.try_sh("restore --from copy --data-dir new").failure(1);
        assert!(
            complaint.contains("is damaged") && complaint.contains("00000000000000000000.log"),
            "{complaint}"
        );
        assert!(!broker.folder().join("new").exists());
        broker.ok(remedy);
        broker.ok("restore --from copy --data-dir new --dry-run");
    }
}

#[test]
fn a_backup_that_fails_half_way_leaves_the_last_one_whole() {
    let mut broker = Broker::start();
    broker.ok("topic create t");
    fill(&broker, 100);
    broker.ok("backup --to copy");
    let before = broker.ok(EVERYTHING);
    fill(&broker, 1500);
    let id = broker.json("topic describe t")["id"].as_str().unwrap().to_owned();
    let live = files_in(&broker.data_dir().join(format!("logs/{id}-0"))).remove(0);
    let mut bytes = fs::read(&live).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&live, bytes).unwrap();
    broker.fails("backup --to copy", 1, "a batch fails its checksum");
    assert!(fs::metadata(segment(&broker)).unwrap().len() > 1_000_000);
    restore(&mut broker);
    assert!(broker.ok(EVERYTHING) == before);
}

#[test]
fn nothing_that_is_there_is_overwritten() {
    let (broker, other) = (Broker::start(), Broker::start());
    broker.ok("backup --to copy");
    other.fails(
        &format!("backup --to {}", broker.folder().join("copy").display()),
        1,
        "holds a backup of other data",
    );
    broker.fails("backup --to data", 1, "is not empty");
    broker.fails("restore --from copy --data-dir data", 1, "is not empty");
    broker.fails("restore --from data --data-dir new", 1, "holds no whole backup");

    let manifest = broker.folder().join("copy/backup.json");
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap().replace("logs/", "../")).unwrap();
    broker.fails("restore --from copy --data-dir new", 1, "no file of a data folder has the path");
}

#[test]
fn a_restored_broker_replaces_its_backup_only_when_told_to() {
    let mut broker = Broker::start();
    broker.ok("backup --to copy");
    restore(&mut broker);
    broker.fails("backup --to copy", 1, "give --replace");
    broker.ok("backup --to copy --replace");
    broker.ok("backup --to copy");
}

#[test]
fn no_broker_starts_on_a_backup_or_on_half_a_restore() {
    let broker = Broker::start();
    broker.ok("backup --to copy");
    fs::create_dir_all(broker.folder().join("half/restoring.tmp")).unwrap();
    for (folder, words) in [("copy", "is a backup"), ("half", "has not finished")] {
        let serve = format!("serve --data-dir {folder} --grpc localhost:0 --kafka off --http off");
        broker.fails(&serve, 1, words);
    }
    broker.ok("restore --from copy --data-dir half");
}

#[test]
fn only_its_owner_can_enter_a_data_folder() {
    let broker = Broker::start();
    assert_eq!(fs::metadata(broker.data_dir().join("logs")).unwrap().mode() & 0o777, 0o700);
}
