//! Printing a list of moves.

use serde_json::{Value, json};
use tidelog_client::{Moves, PartitionMove};

use crate::report::Table;

/// Text shows no more than this many, and `--json` all that the broker has listed.
const MAX_ROWS: usize = 20;

pub fn to_json(moves: &Moves) -> Value {
    let encode = |PartitionMove { topic, partition, from, to, .. }: &PartitionMove| json!({ "topic": topic, "partition": partition, "from": from, "to": to });
    moves.listed.iter().map(encode).collect()
}

pub fn to_text(moves: &Moves) -> String {
    let ids = |nodes: &[u32]| Vec::from_iter(nodes.iter().map(u32::to_string)).join(",");
    let mut table = Table::with_header(&["TOPIC", "PARTITION", "FROM", "TO"]);
    let shown = &moves.listed[..moves.listed.len().min(MAX_ROWS)];
    for it in shown {
        table.row(&[&it.topic, &it.partition, &ids(&it.from), &ids(&it.to)]);
    }
    match moves.count.saturating_sub(shown.len() as u64) {
        more @ 1.. if !shown.is_empty() => format!("{}and {more} more\n", table.section()),
        _ => table.section(),
    }
}
