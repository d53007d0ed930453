//! `tidelog produce`: one thread reads and parses the input, while another sends its records.
//!
//! However it ends, it waits for the broker's answers and says how many records were stored. A
//! file with an error stores nothing. At an error in a pipe, exactly the records before that line
//! are stored, unless `--atomic` makes them all or none.

mod args;
mod atomic;
mod newest;
mod plain;
mod progress;
mod repeat;
mod session;
mod target;
mod template;

use anyhow::Result;

pub use args::Args;

use crate::input::Source;
use session::Job;
use target::Target;

pub async fn run(args: Args) -> Result<()> {
    let format = args.input.format(args.file.as_deref())?;
    let source = Source::open(args.file.as_deref())?;
    let client = args.connection.connect().await?;

    // A mistake here should show at once, and not when a quiet pipe yields its first line.
    let target = Target { client: client.clone(), topic: client.admin().topic(&args.topic).await? };
    target.check_partition(args.template.partition)?;
    let job = Job { source, format, target };

    let builder = client.producer_builder().acks(args.acks).compression(args.compression);
    match args.transaction.atomic {
        true => atomic::run(job, &args, builder).await,
        false => plain::run(job, &args, builder).await,
    }
}
