//! Running a user's command for one job.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result};
use tidelog_client::Job;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

/// A longer key is left out of the environment, whose size the system limits.
const MAX_KEY_BYTES: usize = 32 << 10;

/// Starts the command, which is killed if it is dropped. It has a process group of its own, so that a
/// Ctrl-C lets it finish.
pub fn start(words: &[OsString], job: &Job) -> Result<Child> {
    let (mut command, record) = (Command::new(&words[0]), job.record());
    command
        .args(&words[1..])
        .env("TIDELOG_JOB_TOPIC", record.topic())
        .env("TIDELOG_JOB_PARTITION", record.partition().to_string())
        .env("TIDELOG_JOB_OFFSET", record.offset().to_string())
        .env("TIDELOG_JOB_ATTEMPT", job.attempt().to_string())
        .env_remove("TIDELOG_JOB_KEY")
        .stdin(Stdio::piped())
        .process_group(0)
        .kill_on_drop(true);
    if let Some(key) = record.key().filter(|key| key.len() <= MAX_KEY_BYTES && !key.contains(&0)) {
        command.env("TIDELOG_JOB_KEY", OsStr::from_bytes(key));
    }
    command.spawn().with_context(|| format!("cannot run {:?}", words[0]))
}

/// Gives the command the record's value on its standard input, and waits for it to exit.
pub async fn finish(mut child: Child, job: &Job) -> Result<ExitStatus> {
    let mut input = child.stdin.take().expect("it is piped");
    let feed = async move {
        // A command need not read its input, and its exit status says how it went.
        let _ = input.write_all(job.record().value().unwrap_or_default()).await;
        drop(input);
        std::future::pending().await
    };
    tokio::select! {
        status = child.wait() => status.context("cannot wait for the command"),
        never = feed => never,
    }
}
