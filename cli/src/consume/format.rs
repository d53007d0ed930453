//! The forms in which a record is printed. Unless the output is a terminal, none of them allocates
//! for a record.

use std::io::{self, IsTerminal};
use std::str::FromStr;

use tidelog_client::Record;
use tidelog_protocol::json::JsonRecord;

use crate::escape;

/// Flatten this into a command's arguments.
#[derive(clap::Args)]
pub struct Format {
    /// What to print for a record: %t topic, %p partition, %o offset, %k key, %v value,
    /// %h headers, %d event time, %a append time, \n and \t
    #[arg(short, long, default_value = r"%v\n", allow_hyphen_values = true)]
    format: Template,
    /// Print each record as a line of JSON, which `produce --format records` reads
    #[arg(long, conflicts_with = "format")]
    pub json: bool,
    /// Whether control characters must be escaped. This is not a flag.
    #[arg(skip = io::stdout().is_terminal())]
    on_terminal: bool,
}

impl Format {
    /// Appends `record` to `out`. Only JSON shows `partition_count`, which is that of its topic.
    pub fn render(&self, record: &Record, partition_count: Option<u32>, out: &mut Vec<u8>) {
        match (self.json, self.on_terminal) {
            (false, true) => self.format.render(record, out, escape::append),
            (false, false) => self.format.render(record, out, Vec::extend_from_slice),
            (true, _) => {
                let start = out.len();
                append_json(record, partition_count, out);
                if self.on_terminal {
                    let line = out.split_off(start);
                    escape::append_json(out, &String::from_utf8_lossy(&line));
                }
                out.push(b'\n');
            }
        }
    }
}

/// Appends `record` as JSON to `out`, without a line end. `partition_count` is that of its topic.
fn append_json(record: &Record, partition_count: Option<u32>, out: &mut Vec<u8>) {
    let shown = JsonRecord {
        topic: record.topic(),
        partition: record.partition(),
        offset: record.offset(),
        event_time: record.event_time(),
        append_time: record.append_time(),
        key: record.key(),
        value: record.value(),
        headers: record.headers(),
    };
    shown.write(out);
    if let Some(count) = partition_count {
        assert_eq!(out.pop(), Some(b'}'), "a record is written as an object");
        out.extend_from_slice(br#","partition_count":"#);
        append_number(out, count);
        out.push(b'}');
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Text(String),
    Topic,
    Partition,
    Offset,
    Key,
    Value,
    Headers,
    EventTime,
    AppendTime,
}

impl Template {
    /// `append` adds the bytes that come from the record, which are untrusted. A null adds nothing.
    fn render(&self, record: &Record, out: &mut Vec<u8>, append: impl Fn(&mut Vec<u8>, &[u8])) {
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => out.extend_from_slice(text.as_bytes()),
                Piece::Topic => append(out, record.topic().as_bytes()),
                Piece::Partition => append_number(out, record.partition()),
                Piece::Offset => append_number(out, record.offset().0),
                Piece::Key => append(out, record.key().unwrap_or_default()),
                Piece::Value => append(out, record.value().unwrap_or_default()),
                Piece::EventTime => append_number(out, record.event_time().0),
                Piece::AppendTime => append_number(out, record.append_time().0),
                Piece::Headers => {
                    for (index, (key, value)) in record.headers().enumerate() {
                        out.extend((index > 0).then_some(b','));
                        append(out, key.as_bytes());
                        out.extend(value.map(|_| b'='));
                        append(out, value.unwrap_or_default());
                    }
                }
            }
        }
    }

    fn push_char(&mut self, c: char) {
        match self.0.last_mut() {
            Some(Piece::Text(text)) => text.push(c),
            _ => self.0.push(Piece::Text(c.into())),
        }
    }
}

fn append_number(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Template, String> {
        let (mut template, mut chars) = (Template(Vec::new()), text.chars());
        while let Some(c) = chars.next() {
            match c {
                '%' => match chars.next() {
                    Some('%') => template.push_char('%'),
                    letter => template.0.push(field(letter)?),
                },
                '\\' => template.push_char(escaped(chars.next())?),
                plain => template.push_char(plain),
            }
        }
        // A word with no field in it is more likely a format's name than a wish to repeat the word.
        if ["json", "jsonl", "records"].contains(&text) {
            return Err("this flag takes a pattern such as '%k %v\\n'; did you mean --json?".into());
        }
        Ok(template)
    }
}

fn field(letter: Option<char>) -> Result<Piece, &'static str> {
    match letter {
        Some('t') => Ok(Piece::Topic),
        Some('p') => Ok(Piece::Partition),
        Some('o') => Ok(Piece::Offset),
        Some('k') => Ok(Piece::Key),
        Some('v') => Ok(Piece::Value),
        Some('h') => Ok(Piece::Headers),
        Some('d') => Ok(Piece::EventTime),
        Some('a') => Ok(Piece::AppendTime),
        _ => Err("the fields are %t %p %o %k %v %h %d and %a, and %% is a percent sign"),
    }
}

fn escaped(letter: Option<char>) -> Result<char, &'static str> {
    match letter {
        Some('n') => Ok('\n'),
        Some('t') => Ok('\t'),
        Some('r') => Ok('\r'),
        Some('0') => Ok('\0'),
        Some('\\') => Ok('\\'),
        _ => Err(r"the escapes are \n \t \r \0 and \\"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_between_fields_is_one_piece() {
        let text = |text: &str| Piece::Text(text.to_owned());
        let pieces = vec![Piece::Key, text("\t→ 5% \\"), Piece::Value, text("\n")];
        assert_eq!(r"%k\t→ 5%% \\%v\n".parse(), Ok(Template(pieces)));
    }

    #[test]
    fn a_mistake_lists_what_is_allowed() {
        for (text, hint) in [("%s", "%v"), ("5%", "%%"), (r"\q", r"\n"), ("json", "--json")] {
            assert!(text.parse::<Template>().unwrap_err().contains(hint), "{text}");
        }
    }
}
