//! The flags that `queue create` and `queue alter` share.

use std::time::Duration;

use tidelog_client::QueueSettings;
use tidelog_config::units::parse_duration;

#[derive(clap::Args)]
#[group(id = "settings", multiple = true)]
pub struct Settings {
    /// How long a worker has a record before it must renew [at first: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lease: Option<Duration>,
    /// How often a record is delivered before it becomes a dead letter [at first: 5]
    #[arg(long, value_name = "N")]
    attempts: Option<u32>,
    /// The pause after a record's first failed attempt; it doubles with each further one [at first: 1s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    backoff: Option<Duration>,
    /// Deliver only the records for which this holds, such as 'value.delay > 60'
    #[arg(long, value_name = "EXPR")]
    filter: Option<String>,
}

impl From<Settings> for QueueSettings {
    fn from(Settings { lease, attempts, backoff, filter }: Settings) -> QueueSettings {
        let settings = lease.into_iter().fold(QueueSettings::default(), QueueSettings::lease);
        let settings = attempts.into_iter().fold(settings, QueueSettings::attempts);
        let settings = backoff.into_iter().fold(settings, QueueSettings::backoff);
        filter.into_iter().fold(settings, QueueSettings::filter)
    }
}
