//! The names of a table's columns.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};

use crate::input::messages::{excerpt, same_name, suggest_field};

/// Keeps each name as it was written. An empty one becomes `column_3`, by its position, and a
/// repeated one gets the first suffix from `_2` on that no other column has.
pub fn unique(written: &[String]) -> Vec<String> {
    let mut taken: HashSet<String> = written.iter().cloned().collect();
    let (mut seen, mut suffixes) = (HashSet::new(), HashMap::new());
    let mut names = Vec::new();
    for (index, name) in written.iter().enumerate() {
        let base = if name.is_empty() { format!("column_{}", index + 1) } else { name.clone() };
        let is_free = if name.is_empty() { taken.insert(base.clone()) } else { seen.insert(name) };
        if is_free {
            names.push(base);
            continue;
        }
        let suffix = suffixes.entry(base.clone()).or_insert(1usize);
        names.push(loop {
            *suffix += 1;
            let suffixed = format!("{base}_{suffix}");
            if taken.insert(suffixed.clone()) {
                break suffixed;
            }
        });
    }
    names
}

/// The position of the column that a flag names. If none has exactly that name, letter case and
/// surrounding spaces are ignored.
pub fn find(names: &[String], wanted: &str) -> Result<usize> {
    let exact = names.iter().position(|name| name == wanted);
    let loose = || names.iter().position(|name| same_name(name.trim(), wanted.trim()));
    exact.or_else(loose).with_context(|| {
        format!("the header has no column {}; {}", excerpt(wanted), suggest_field(wanted, names))
    })
}
