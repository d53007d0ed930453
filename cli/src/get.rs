//! `tidelog get`.

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::{Context, Result};

use crate::connection::Connection;
use crate::consume::format::{Format, FormatFlags};

#[derive(clap::Args)]
#[command(after_help = r"Examples:
  tidelog get users alice
  tidelog get users alice -f '%p:%o %v\n'")]
pub struct Args {
    /// A compacted topic
    topic: String,
    /// The key
    #[arg(allow_negative_numbers = true)]
    key: OsString,
    #[command(flatten)]
    format: FormatFlags,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { topic, key, format, connection }: Args) -> Result<()> {
    let record = connection.connect().await?.get(&topic, key.as_encoded_bytes()).await?;
    let record = record.with_context(|| format!("key {key:?} has no value in topic {topic:?}"))?;
    let (mut text, mut out) = (Vec::new(), io::stdout());
    Format::for_stdout(format).render(&record, &mut text);
    Ok(out.write_all(&text).and_then(|()| out.flush())?)
}
