//! The README's quick start, run as it is written.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use crate::harness::{Broker, binary};

/// Each command of the `console` block, with what it prints.
fn transcript(readme: &str) -> Vec<(&str, String)> {
    let block = readme.split("```console\n").nth(1).unwrap().split("```").next().unwrap();
    let mut steps: Vec<(&str, String)> = Vec::new();
    for line in block.lines() {
        match line.strip_prefix("$ ") {
            Some(command) => steps.push((command, String::new())),
            None => steps.last_mut().unwrap().1 += &format!("{line}\n"),
        }
    }
    steps
}

#[test]
fn the_quick_start_prints_what_it_shows() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let readme = std::fs::read_to_string(root.join("README.md")).unwrap();
    let steps = transcript(&readme);
    assert!(steps.len() > 5);

    let broker = Broker::start();
    let release = broker.folder().join("target/release");
    std::fs::create_dir_all(&release).unwrap();
    symlink(binary(), release.join("tidelog")).unwrap();
    symlink(root.join("samples"), broker.folder().join("samples")).unwrap();

    let script: String =
        steps.iter().map(|(command, _)| format!("{command}\necho ---\n")).collect();
    let output = Command::new("bash")
        .args(["-eo", "pipefail", "-c", &script])
        .env("TIDELOG_BROKER", broker.address().to_string())
        .current_dir(broker.folder())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8(output.stdout).unwrap();
    for ((command, shown), printed) in steps.iter().zip(printed.split("---\n")) {
        // Some systems' `wc` pads its count.
        assert_eq!(printed.trim_start(), shown, "{command}");
    }
}
