//! Producing outside a transaction, where a failure leaves the records before it stored.

use anyhow::{Result, bail};
use tidelog_client::{ProducerBuilder, Tally};

use super::args::Args;
use super::session::{self, Job, Outcome};
use crate::exit;
use crate::report::human;

pub async fn run(job: Job, args: &Args, builder: ProducerBuilder) -> Result<()> {
    let (name, is_file) = (job.source.name.clone(), job.source.size.is_some());
    let producer = builder.stop_on_failure(true).build();
    let outcome = session::run(job, args, &producer).await;
    let (topic, tally) = (&args.topic, producer.tally());
    let stored = format!("stored {} in topic {topic:?}", human::count(tally.stored, "record"));
    match outcome {
        Err(error) => bail!("{error:#}\n{stored}{}", not_stored(tally)),
        Ok(Err(error)) if tally.stored == 0 => bail!("{name}, {error:#}\n{stored}"),
        Ok(Err(error)) => bail!("{name}, {error:#}\n{stored} before that line, and none after it"),
        Ok(Ok(Outcome::InputEnded)) => exit::note(stored),
        // Ctrl-C is how a live pipe ends, but a file is left half done.
        Ok(Ok(Outcome::Interrupted { .. })) if !is_file => {
            exit::note(format_args!("interrupted; {stored}"))
        }
        Ok(Ok(Outcome::Interrupted { last_line: 0 })) => bail!("interrupted\n{stored}"),
        Ok(Ok(Outcome::Interrupted { last_line })) => {
            bail!(
                "interrupted after line {last_line} of {name}\n{stored}, and none after that line"
            )
        }
    }
    Ok(())
}

/// What became of the other records that had been read when the broker failed.
fn not_stored(tally: Tally) -> String {
    match tally.unknown + tally.pending {
        0 => "; the rest of the input was not".to_owned(),
        more => format!("; {more} more may have been stored; the rest of the input was not"),
    }
}
