//! `tidelog get`.

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::{Context, Result};

use crate::connection::Connection;
use crate::consume::format::Format;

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
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { topic, key, format, connection }: Args) -> Result<()> {
    let client = connection.connect().await?;
    let record = client.get(&topic, key.as_encoded_bytes()).await?;
    let record = record.with_context(|| format!("key {key:?} has no value in topic {topic:?}"))?;
    let partition_count = match format.json {
        true => Some(client.admin().topic(&topic).await?.partitions),
        false => None,
    };
    let (mut text, mut out) = (Vec::new(), io::stdout());
    format.render(&record, partition_count, &mut text);
    Ok(out.write_all(&text).and_then(|()| out.flush())?)
}
