//! What `verify` and `repair` print. A range of offsets is shown with both of its ends included.

use std::ops::Range;

use anyhow::Result;
use serde_json::{Value, json};
use tidelog_broker::offline::{Damage, PresumedAbort, Report};
use tidelog_client::Offset;

use crate::report::{Printer, human};

/// For each internal log, what the user needs to know if that log has lost records.
const CONSEQUENCES: [(&str, &str); 4] = [
    (
        "(catalog)",
        "a topic may have its earlier settings again; a repair pauses expiry on every topic, so check each one and then run `tidelog topic alter TOPIC --unset retention.paused`",
    ),
    (
        "(bookmarks)",
        "a group may be at an earlier bookmark, or have none; check with `tidelog group describe`",
    ),
    (
        "(transactions)",
        "a transaction that was not complete is aborted wherever it has no marker yet",
    ),
    (
        "(queues)",
        "a queue may deliver records again or leave some out, or be gone; check with `tidelog queue list`",
    ),
];

pub fn print(report: &Report, is_repair: bool, printer: Printer) -> Result<()> {
    printer.print(to_json(report, is_repair), to_text(report, is_repair))
}

fn to_json(report: &Report, is_repair: bool) -> Value {
    let offsets = |it: &Range<Offset>| json!({ "first": it.start.0, "last": it.end.0 - 1 });
    let damage = report.damage.iter().map(|it| {
        json!({
            "topic": it.log.as_ref().map(|log| &log.topic),
            "partition": it.log.as_ref().map(|log| log.partition),
            "cause": it.cause,
            "lost": (!it.lost.is_empty()).then(|| offsets(&it.lost)),
            "open_ended": it.is_open_ended,
            "replicated": it.is_replicated,
            "kept_in": it.kept_in.as_ref().map(|path| path.to_string_lossy()),
        })
    });
    let aborts = report.presumed_aborted.iter().map(|it| {
        json!({
            "topic": it.log.topic,
            "partition": it.log.partition,
            "producer_id": it.producer_id.to_string(),
            "offsets": offsets(&it.offsets),
        })
    });
    json!({
        "logs": report.logs,
        "sound_bytes": report.sound_bytes,
        "repaired": is_repair && report.damage.iter().any(|it| !it.is_replicated),
        "damage": Value::from_iter(damage),
        "presumed_aborted": Value::from_iter(aborts),
        "adopted_topics": report.adopted,
    })
}

fn to_text(report: &Report, is_repair: bool) -> String {
    let mut text: String = report.damage.iter().map(describe).collect();
    for PresumedAbort { log, producer_id, offsets, .. } in &report.presumed_aborted {
        let (topic, partition, offsets) = (&log.topic, log.partition, in_words(offsets));
        text += &format!(
            "{topic} partition {partition}: the outcome of producer {producer_id}'s transaction in {offsets} is lost, so it counts as aborted\n"
        );
    }
    for name in &report.adopted {
        text += &format!("topic {name:?} holds partitions that the catalog had lost\n");
    }
    let losses = || report.damage.iter().filter(|it| !it.lost.is_empty() && !it.is_replicated);
    for (name, consequence) in CONSEQUENCES {
        if losses().flat_map(|it| &it.log).any(|log| log.topic == name) {
            text += &format!("since {name} has lost records, {consequence}\n");
        }
    }
    let (logs, bytes) = (human::count(report.logs, "log"), human::bytes(report.sound_bytes));
    let places = human::count(report.damage.len() as u64, "place");
    let verdict = match (report.damage.is_empty(), is_repair) {
        (true, _) => "no damage".to_owned(),
        (_, true) if report.damage.iter().any(|it| it.is_replicated) => {
            format!(
                "damage in {places}; start the node, and it mends the logs that have other copies"
            )
        }
        (_, true) if losses().next().is_some() => format!("repaired {places}"),
        (_, true) => format!("repaired {places}, and no offset is lost"),
        (_, false) => format!("damage in {places}"),
    };
    format!("{text}read {bytes} of sound entries in {logs}: {verdict}\n")
}

fn describe(Damage { log, cause, lost, is_open_ended, kept_in, is_replicated }: &Damage) -> String {
    let mut text = match log {
        Some(log) => format!("{} partition {}: {cause}\n", log.topic, log.partition),
        None => format!("{cause}\n"),
    };
    if !lost.is_empty() {
        let (first, last) = (lost.start.0, lost.end.0 - 1);
        let lost = match is_open_ended {
            true => {
                format!("everything from offset {first} on; new records get offsets past {last}")
            }
            false => in_words(lost),
        };
        let label = if *is_replicated { "lost here, but kept by other nodes" } else { "lost" };
        text += &format!("  {label}: {lost}\n");
    }
    if let Some(path) = kept_in {
        text += &format!("  the bytes are kept in {:?}\n", path.to_string_lossy());
    }
    text
}

fn in_words(offsets: &Range<Offset>) -> String {
    let (first, last) = (offsets.start.0, offsets.end.0 - 1);
    if first == last { format!("offset {first}") } else { format!("offsets {first} to {last}") }
}
