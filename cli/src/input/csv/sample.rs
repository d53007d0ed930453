//! The first rows of a table, as one of the possible delimiters splits them.

use std::cmp::Reverse;

use super::split::Row;

/// The layout is judged by this many rows that are not blank.
pub const SAMPLE_ROWS: usize = 100;

pub struct Sample {
    pub delimiter: u8,
    pub rows: Vec<SampleRow>,
    /// The most common number of cells, among rows that have several.
    pub columns: Option<usize>,
}

pub struct SampleRow {
    pub row: Row,
    /// Where the row begins in the sampled text, in bytes.
    pub start: usize,
    pub follows_blank: bool,
}

impl Sample {
    pub fn new(text: &str, delimiter: u8) -> Sample {
        let (mut rows, mut start, mut follows_blank) = (Vec::new(), 0, false);
        while rows.len() < SAMPLE_ROWS {
            let mut row = Row::default();
            match row.read(&text[start..], delimiter) {
                Ok(true) => {}
                Ok(false) => break,
                // A title may hold any quotes. In a row, the error comes up again when it is read.
                Err(_) => row = Row::whole_line(&text[start..]),
            }
            // A writer that quotes every cell also quotes the empty rows under a title.
            let is_blank = row.is_blank() || (row.width() == 0 && (row.len() > 1 || start == 0));
            let bytes = row.bytes;
            if !is_blank {
                rows.push(SampleRow { row, start, follows_blank });
            }
            (start, follows_blank) = (start + bytes, is_blank);
        }
        let lens = || rows.iter().map(|it| it.row.len()).filter(|&len| len > 1);
        let columns = lens().max_by_key(|&len| (lens().filter(|&it| it == len).count(), len));
        Sample { delimiter, rows, columns }
    }

    /// The rows from the first that has the usual number of cells.
    pub fn body(&self) -> &[SampleRow] {
        let first = self.rows.iter().position(|it| Some(it.row.len()) == self.columns);
        &self.rows[first.unwrap_or(self.rows.len())..]
    }

    /// Whether the delimiter makes columns, and is not just in some cells of a single column.
    pub fn is_table(&self, may_have_titles: bool) -> bool {
        let split = self.body().iter().filter(|it| it.row.len() > 1).count();
        self.rows.first().is_some_and(|first| first.row.len() > 1)
            || (may_have_titles && split >= 2 && split * 2 > self.body().len())
    }

    pub fn splits_last_row(&self) -> bool {
        self.rows.last().is_some_and(|last| last.row.len() > 1)
    }

    /// Ranks this delimiter against the others. The right one splits every row alike, from the
    /// header on. A wrong one may see more rows, since it cuts quoted cells at their line ends, so
    /// a flawless split ranks first.
    pub fn score(&self) -> impl Ord {
        let alike = self.body().iter().filter(|it| Some(it.row.len()) == self.columns).count();
        let unlike = self.body().len() - alike;
        let is_flawless = alike > 1 && alike == self.rows.len();
        (is_flawless, alike as isize - unlike as isize, self.body().len(), self.columns)
    }

    /// How many columns are in use, without any empty ones at the end.
    pub fn width(&self) -> usize {
        let usual = self.rows.iter().filter(|it| Some(it.row.len()) == self.columns);
        usual.map(|it| it.row.width()).max().unwrap_or(0)
    }

    /// The first row with something in every column that is in use, or else the fullest.
    pub fn first_full_row(&self) -> usize {
        let width = self.width();
        let fullness = |index: &usize| Reverse(self.rows[*index].filled().min(width));
        (0..self.rows.len()).min_by_key(fullness).unwrap_or(0)
    }
}

impl SampleRow {
    pub fn filled(&self) -> usize {
        self.row.cells().filter(|cell| !cell.is_empty()).count()
    }

    pub fn is_comment(&self) -> bool {
        self.row.cell(0).starts_with("# ")
    }
}
