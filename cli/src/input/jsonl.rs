//! The `jsonl` format: each line is checked as JSON, and stored unchanged. Blank lines are skipped.

use anyhow::Result;

use super::chunk::Output;
use super::json_fields::{JsonFields, USE_JSON_FORMAT};
use super::lines::Separator;
use super::options::Options;
use super::text::Text;

pub fn read(text: Text, options: &Options, mut fields: JsonFields, out: &mut Output) -> Result<()> {
    let separator = options.key_separator.as_deref().map(Separator::new);
    let (mut count, mut is_one_array) = (0u64, false);
    text.for_each_line(out, |line, out| {
        let (key, json) = match &separator {
            Some(separator) => {
                let (key_end, value_start) = separator.find(line.as_bytes())?;
                (Some(&line[..key_end]), &line[value_start..])
            }
            None => (None, line),
        };
        count += 1;
        is_one_array = count == 1 && key.is_none() && json.trim_start().starts_with('[');
        fields.push(key, json, out)
    })?;
    if is_one_array {
        let warning = format_args!("the input is one array, and so one record; {USE_JSON_FORMAT}");
        out.warn_about(1, warning);
    }
    Ok(())
}
