//! Text in aligned columns. Every cell is escaped, and none is empty, so that `awk` can count them.

use std::fmt::{self, Display};

use crate::escape;

#[derive(Default)]
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn with_header(header: &[&str]) -> Table {
        Table { rows: vec![header.iter().map(ToString::to_string).collect()] }
    }

    pub fn row(&mut self, cells: &[&dyn Display]) -> &mut Table {
        let cell = |cell: &&dyn Display| match cell.to_string() {
            text if text.is_empty() => "-".to_owned(),
            text => escape::line(&text),
        };
        self.rows.push(cells.iter().map(cell).collect());
        self
    }

    /// Returns the table after a blank line, or nothing if it has only its header.
    pub fn section(&self) -> String {
        if self.rows.len() > 1 { format!("\n{self}") } else { String::new() }
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut widths = vec![0; self.rows.iter().map(Vec::len).max().unwrap_or(0)];
        for row in &self.rows {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        for (last, others) in self.rows.iter().filter_map(|row| row.split_last()) {
            for (cell, width) in others.iter().zip(&widths) {
                write!(f, "{cell:width$}  ")?;
            }
            writeln!(f, "{last}")?;
        }
        Ok(())
    }
}

/// A cell that may have nothing to show.
pub fn optional(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_after_escaping() {
        let mut table = Table::with_header(&["NAME", "N"]);
        table.row(&[&"é\x1b", &12]).row(&[&"a", &optional(None::<u8>)]);
        assert_eq!(table.to_string(), "NAME   N\né\\x1b  12\na      -\n");
    }
}
