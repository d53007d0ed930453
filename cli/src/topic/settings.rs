//! Turns `--ttl`, `--compact` and `-c` into topic settings.
//!
//! A TTL applies only when `cleanup.policy` includes `delete`, so `--ttl` also adjusts the policy.
//! The broker checks everything else, since it may know settings that this program does not.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use tidelog_client::Topic;
use tidelog_config::units;

use crate::exit;

pub const POLICY: &str = "cleanup.policy";
pub const TTL: &str = "retention.ms";
const SIZE_CAP: &str = "retention.bytes";
/// How a setting says that there is no limit.
const UNLIMITED: &str = "-1";

/// The flags that `create` and `alter` share.
#[derive(clap::Args)]
pub struct SettingFlags {
    /// How long records live, such as 90s, 12h or 7d, or none to keep them for ever
    #[arg(long, value_name = "DURATION", value_parser = parse_ttl)]
    ttl: Option<Ttl>,
    /// A topic setting, such as retention.bytes=10GiB or durability=async; may be repeated
    #[arg(short = 'c', long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    config: Vec<(String, String)>,
}

#[derive(Clone, Copy)]
struct Ttl(Option<Duration>);

fn parse_ttl(text: &str) -> Result<Ttl, String> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(Ttl(None));
    }
    match units::parse_duration(text) {
        Ok(Duration::ZERO) => {
            Err("records would expire as they arrive; to keep records for ever, give none".into())
        }
        Ok(ttl) => Ok(Ttl(Some(ttl))),
        Err(error) => Err(error.to_string()),
    }
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE, such as retention.ms=1h")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

fn includes(policy: &str, word: &str) -> bool {
    policy.split(',').any(|part| part.trim().eq_ignore_ascii_case(word))
}

/// Whether a value says that there is no limit, in either of Kafka's ways.
pub fn is_unlimited(value: &str) -> bool {
    matches!(value.parse(), Ok(-1 | i64::MAX))
}

/// The TTL of a topic with these settings, unless it has none or its policy leaves it without effect.
pub fn ttl_in_force(settings: &BTreeMap<String, String>) -> Option<Duration> {
    let applies = includes(settings.get(POLICY)?, "delete");
    let millis = settings.get(TTL).filter(|value| applies && !is_unlimited(value))?;
    millis.parse().ok().map(Duration::from_millis)
}

impl SettingFlags {
    /// The settings for a new topic.
    pub fn for_new_topic(&self, compact: bool) -> Result<BTreeMap<String, String>> {
        let mut settings = self.for_topic(compact.then_some("compact"))?;
        if compact {
            let policy = settings.entry(POLICY.to_owned()).or_insert_with(|| "compact".to_owned());
            if !includes(policy, "compact") {
                return Err(exit::usage(format!("--compact contradicts {POLICY}={policy}")));
            }
        }
        Ok(settings)
    }

    /// The settings to change on a topic that has the `present` policy, or else the default one.
    pub fn for_topic(&self, present: Option<&str>) -> Result<BTreeMap<String, String>> {
        let mut settings: BTreeMap<_, _> = self.config.iter().cloned().collect();
        let Some(Ttl(ttl)) = self.ttl else { return Ok(settings) };
        let millis = ttl.map_or(UNLIMITED.to_owned(), |ttl| ttl.as_millis().to_string());
        if settings.insert(TTL.to_owned(), millis).is_some() {
            return Err(exit::usage(format!("--ttl and -c {TTL} set the same thing; give one")));
        }
        match settings.get(POLICY) {
            Some(policy) if ttl.is_some() && !includes(policy, "delete") => {
                return Err(exit::usage(format!(
                    "--ttl would have no effect with {POLICY}={policy}; for both compaction and \
                     a TTL, give {POLICY}=compact,delete"
                )));
            }
            None if ttl.is_some() => {
                if let Some(present) = present.filter(|policy| !includes(policy, "delete")) {
                    let both = includes(present, "compact");
                    let policy = if both { "compact,delete" } else { "delete" };
                    settings.insert(POLICY.to_owned(), policy.to_owned());
                }
            }
            _ => {}
        }
        Ok(settings)
    }

    /// Whether the flags say what the TTL should be.
    pub fn name_a_ttl(&self) -> bool {
        self.ttl.is_some() || self.config.iter().any(|(key, _)| key == TTL)
    }

    /// Warns of each limit given with `-c` that the topic's policy leaves without effect.
    pub fn warn_of_ineffective_limits(&self, topic: &Topic) {
        if topic.settings.get(POLICY).is_none_or(|policy| includes(policy, "delete")) {
            return;
        }
        for (key, value) in &self.config {
            if [TTL, SIZE_CAP].contains(&key.as_str()) && ![UNLIMITED, "none"].contains(&&**value) {
                let without_ttl =
                    if key == SIZE_CAP { "; with --ttl none, that adds no TTL" } else { "" };
                exit::note(format_args!(
                    "warning: {key} has no effect until the topic has \
                     {POLICY}=compact,delete{without_ttl}"
                ));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(ttl: Option<&str>, config: &[&str], compact: bool) -> Result<Vec<String>> {
        let flags = SettingFlags {
            ttl: ttl.map(|ttl| parse_ttl(ttl).unwrap()),
            config: config.iter().map(|pair| parse_pair(pair).unwrap()).collect(),
        };
        let settings = flags.for_new_topic(compact)?;
        Ok(settings.iter().map(|(key, value)| format!("{key}={value}")).collect())
    }

    #[test]
    fn a_ttl_brings_the_policy_that_it_needs() {
        assert_eq!(settings(Some("1s"), &[], false).unwrap(), ["retention.ms=1000"]);
        assert_eq!(settings(None, &[], true).unwrap(), ["cleanup.policy=compact"]);
        assert_eq!(
            settings(Some("1s"), &[], true).unwrap(),
            ["cleanup.policy=compact,delete", "retention.ms=1000"]
        );
        assert_eq!(
            settings(Some("none"), &[], true).unwrap(),
            ["cleanup.policy=compact", "retention.ms=-1"]
        );
    }

    #[test]
    fn flags_that_contradict_each_other_are_refused() {
        assert!(settings(Some("1s"), &["retention.ms=5"], false).is_err());
        assert!(settings(Some("1s"), &["cleanup.policy=compact"], false).is_err());
        assert!(settings(None, &["cleanup.policy=delete"], true).is_err());
        assert!(settings(Some("1s"), &["cleanup.policy=delete, compact"], true).is_ok());
    }

    #[test]
    fn a_ttl_needs_a_unit_and_a_length() {
        assert!(parse_ttl("60").is_err_and(|message| message.contains("unit")));
        assert!(parse_ttl("0s").is_err_and(|message| message.contains("none")));
    }
}
