//! Where settings come from, as `tidelog config` and `tidelog serve` see it.

use std::fs;

use tempfile::TempDir;

use crate::harness::{Command, tidelog};

/// A folder whose `tidelog.toml` holds `text`.
fn folder_with(text: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("tidelog.toml"), text).unwrap();
    folder
}

fn with_file(folder: &TempDir, args: &[&str]) -> Command {
    tidelog(args).arg("--config=tidelog.toml").current_dir(folder)
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_file() {
    let folder =
        folder_with("data.dir = 'file'\n[limits]\ngroups = 1\nconnections = 1\npartitions = 1");
    let printed = with_file(&folder, &["config", "print", "--json", "--data-dir", "named"])
        .arg("--set=limits.partitions=3")
        .arg("--set=limits.partitions=4")
        .arg("--set=data.dir=general")
        .env("TIDELOG_LIMITS_CONNECTIONS", "2")
        .env("TIDELOG_LIMITS_PARTITIONS", "2")
        .run()
        .json();
    assert_eq!(printed["limits.open_files"], "4096");
    assert_eq!(printed["limits.groups"], "1");
    assert_eq!(printed["limits.connections"], "2");
    assert_eq!(printed["limits.partitions"], "4");
    assert_eq!(printed["data.dir"], "named");
}

#[test]
fn printed_settings_load_back() {
    let printed = tidelog(&["config", "print", "--set", "topic.retention.ms=86400000"])
        .env("TIDELOG_MEMORY_COMPACTION", "1.5 GiB")
        .run()
        .success();
    assert!(printed.contains("\nretention.ms = \"1d\"\n"), "{printed}");
    assert!(printed.contains("\ncompaction = \"1536MiB\"\n"), "{printed}");

    let folder = folder_with(&printed);
    let path = folder.path().join("tidelog.toml");
    assert_eq!(tidelog(&["config", "print"]).env("TIDELOG_CONFIG", path).run().success(), printed);
}

#[test]
fn an_unknown_key_suggests_the_nearest_and_creates_nothing() {
    let folder = folder_with("[grpc]\nlisen = 'localhost:0'\n");
    for command in [&["config", "check"][..], &["config", "print"], &["serve"]] {
        assert_eq!(
            with_file(&folder, command).run().failure(1),
            "error: tidelog.toml:2: unknown setting \"grpc.lisen\"; did you mean \"grpc.listen\"?\n"
        );
        let flagged = tidelog(command).arg("--set=retention.ms=1h").current_dir(&folder);
        let error = flagged.run().failure(2);
        assert!(error.contains("did you mean \"topic.retention.ms\"?"), "{error}");
    }
    assert!(!folder.path().join("tidelog-data").exists());
}

#[test]
fn a_wrong_setting_is_traced_to_its_source() {
    let check = |arg| tidelog(&["config", "check", arg]);
    for (command, code, expected) in [
        (check("--config=missing.toml"), 1, "cannot read the config file missing.toml"),
        (check("--json").env("TIDELOG_LOG_LEVEL", "loud"), 1, "TIDELOG_LOG_LEVEL: log.level"),
        (check("--grpc=7470"), 2, "--grpc: grpc.listen cannot be \"7470\""),
        (check("--set=log.level"), 2, "expected KEY=VALUE"),
        (check("--set=limits.request_bytes=1MiB"), 1, "limits.batch_bytes (16MiB) is more than"),
    ] {
        let error = command.run().failure(code);
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn check_wants_anonymous_access_allowed_beyond_loopback() {
    let check = || tidelog(&["config", "check", "--json", "--grpc", "0.0.0.0:7470"]);
    assert!(check().run().failure(1).contains("--allow-anonymous"));
    assert_eq!(check().arg("--allow-anonymous").run().json()["valid"], true);
}
