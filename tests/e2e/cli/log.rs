//! `tidelog log`, on the folder of a broker that has stopped.

use std::fs;
use std::path::PathBuf;

use super::*;

/// A stopped broker, whose topic `t` has three batches of one record.
fn stopped() -> Broker {
    let mut broker = Broker::start();
    broker.ok("topic create t -p 1");
    for value in ["before", "precious", "after"] {
        broker.sh("produce t").stdin(value).run().success();
    }
    broker.terminate();
    broker
}

/// Flips a bit of the second record.
fn damage(broker: &Broker) -> PathBuf {
    let log = &broker.json("log inspect t --data-dir data")[0];
    let [folder, file] =
        [&log["folder"], &log["segments"][0]["file"]].map(|it| it.as_str().unwrap());
    let path = broker.data_dir().join("logs").join(folder).join(file);
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(8).position(|it| it == b"precious").unwrap();
    bytes[at] ^= 1;
    fs::write(&path, bytes).unwrap();
    path
}

/// Runs the command that a message gives between backticks.
fn obey(broker: &Broker, message: &str) -> String {
    let (_, command) = message.split_once("`tidelog ").expect(message);
    broker.ok(command.split_once('`').unwrap().0)
}

#[test]
fn inspect_lists_logs_segments_and_entries() {
    let broker = stopped();
    let logs = broker.ok("log inspect --data-dir data");
    assert!(logs.starts_with("TOPIC") && logs.contains("(catalog)"), "{logs}");
    assert!(broker.ok("log inspect t --data-dir data").contains("00000000000000000000.log"));
    assert_eq!(column(&broker.json("log inspect t --data-dir data"), "end_offset"), [3]);

    let entries = "log inspect t -p 0 --entries --data-dir data";
    assert!(broker.ok(entries).starts_with("partition=0 offsets=0:1 kind=records records=1"));
    let entries = broker.sh(entries).arg("--json").run().json_lines();
    assert_eq!(column(&entries.into(), "base_offset"), [0, 1, 2]);
    broker.fails("log inspect other --data-dir data", 1, "no topic \"other\"");
    broker.fails("log inspect t -p 1 --data-dir data", 1, "no such partition");
}

#[test]
fn the_command_in_the_brokers_error_brings_the_partition_back() {
    let mut broker = stopped();
    let path = damage(&broker);
    broker.restart();
    let said = broker.try_sh("consume t -e").failure(1);
    assert!(said.contains(path.to_str().unwrap()), "{said}");
    broker.terminate();

    let printed = obey(&broker, &said);
    assert!(printed.contains("lost: offset 1\n") && printed.contains(".damaged-"), "{printed}");
    broker.restart();
    broker.sh("produce t").stdin("new").run().success();
    assert_eq!(broker.ok("consume t -e -f %o=%v,"), "0=before,2=after,3=new,");
}

#[test]
fn the_command_in_a_failed_starts_error_lets_it_start() {
    let mut broker = stopped();
    fs::remove_file(broker.data_dir().join("checkpoint")).unwrap();
    let said = broker.serve_command().run().failure(1);
    assert!(obey(&broker, &said).contains("no offset is lost"));
    broker.restart();
    assert_eq!(broker.ok("consume t -e"), "before\nprecious\nafter\n");
}

#[test]
fn verify_fails_on_damage_and_foretells_the_repair() {
    let broker = stopped();
    assert!(broker.ok("log verify --data-dir data").ends_with("no damage\n"));
    assert_eq!(broker.json("log repair --data-dir data")["repaired"], false);
    damage(&broker);
    let output = broker.try_sh("log verify --data-dir data --json");
    assert!(output.failure(1).contains("`tidelog log repair --data-dir data`"));

    let foretold: Value = serde_json::from_slice(&output.stdout).unwrap();
    let repaired = broker.json("log repair --data-dir data");
    for (report, is_repair) in [(foretold, false), (repaired, true)] {
        let damage = &report["damage"][0];
        assert_eq!(report["repaired"], is_repair);
        assert_eq!(damage["topic"], "t");
        assert_eq!(damage["lost"], json!({"first": 1, "last": 1}));
        assert_eq!(damage["kept_in"].as_str().is_some_and(|it| fs::exists(it).unwrap()), is_repair);
    }
    assert_eq!(broker.json("log verify --data-dir data")["damage"], json!([]));
}

#[test]
fn a_folder_that_is_in_use_or_is_not_tidelogs_is_refused() {
    let broker = Broker::start();
    for verb in ["inspect", "verify", "repair"] {
        broker.fails(&format!("log {verb} --data-dir data"), 1, "stop the broker first");
        for folder in [".", "missing"] {
            broker.fails(
                &format!("log {verb} --data-dir {folder}"),
                1,
                "not a Tidelog data folder",
            );
        }
    }
    assert_eq!(fs::read_dir(broker.folder()).unwrap().count(), 1);
}
