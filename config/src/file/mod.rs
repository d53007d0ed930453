//! Settings in a TOML file. Keys may be dotted, nested in tables or quoted whole, and every error
//! gives the file and the line.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use toml::de::{DeTable, DeValue};

use crate::encoding::decode_lossy;
use crate::error::quote;
use crate::units::{MIB, format_size};
use crate::{SettingError, Settings};

#[cfg(test)]
mod tests;

const MAX_FILE_BYTES: u64 = MIB;

/// What is wrong in a file, and at which byte of its text.
struct FileError {
    at: usize,
    message: String,
}

impl Settings {
    /// Sets what a TOML file gives.
    pub fn apply_file(&mut self, path: &Path) -> Result<(), SettingError> {
        let name = path.display().to_string().replace(char::is_control, "\u{fffd}");
        let bytes = read(path).map_err(|error| {
            SettingError::new(format!("cannot read the config file {name}: {error}"))
        })?;
        // Invalid bytes do no harm in a comment. In a value, they are refused below.
        let text = decode_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
        self.apply_toml(&text).map_err(|FileError { at, message }| {
            SettingError::new(format!("{name}:{}: {message}", line_at(&text, at).0))
        })
    }

    fn apply_toml(&mut self, text: &str) -> Result<(), FileError> {
        let table = DeTable::parse(text).map_err(|error| syntax_error(text, &error))?;
        let mut leaves = Vec::new();
        collect_leaves("", table.get_ref(), &mut leaves);
        leaves.sort_by_key(|&(at, ..)| at);

        // TOML itself sees no clash between `a.b` and `"a.b"`.
        let mut seen = BTreeMap::new();
        for (at, key, value) in leaves {
            let file_error = |message| FileError { at, message };
            let value = as_text(value);
            if value.contains(char::REPLACEMENT_CHARACTER) {
                let message = "this value is not Unicode; save the file as UTF-8";
                return Err(file_error(message.to_owned()));
            }
            self.set(&key, &value).map_err(|error| file_error(error.to_string()))?;
            if let Some(first) = seen.insert(key.clone(), at) {
                let (line, _) = line_at(text, first);
                return Err(file_error(format!("{key} is already set on line {line}; remove one")));
            }
        }
        Ok(())
    }

    /// Every setting as TOML, which [`Settings::apply_file`] reads back as the same settings.
    /// Those that are [implied](crate::Setting::implied) are comments.
    pub fn to_toml(&self) -> String {
        let mut out = String::new();
        let mut current = "";
        for setting in &self.list() {
            let (section, name) = setting.key.split_once('.').expect("every key has a section");
            if section != current {
                let gap = if current.is_empty() { "" } else { "\n" };
                out += &format!("{gap}[{section}]\n");
                current = section;
            }
            let comment = if setting.implied { "# " } else { "" };
            out += &format!("{comment}{name} = {}\n", as_toml(&setting.value));
        }
        out
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let limit = format_size(MAX_FILE_BYTES);
        return Err(io::Error::other(format!("it is over {limit}; is it the right file?")));
    }
    Ok(bytes)
}

/// The number and the text of the line that holds byte `at`.
fn line_at(text: &str, at: usize) -> (usize, &str) {
    let earlier = text.bytes().take(at).filter(|&byte| byte == b'\n').count();
    (earlier + 1, text.lines().nth(earlier).unwrap_or_default().trim_ascii())
}

fn syntax_error(text: &str, error: &toml::de::Error) -> FileError {
    let at = error.span().map_or(0, |span| span.start);
    let (_, line) = line_at(text, at);
    let advice = if text.contains('\0') {
        "; the file has zero bytes, so save it as UTF-8"
    } else if line.contains(['“', '”', '„', '‘', '’']) {
        "; use straight quotes"
    } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        "; the line has a space that is not a plain one, so type it again"
    } else if line.contains('\\') {
        "; a path with backslashes needs single quotes"
    } else {
        ""
    };
    FileError { at, message: format!("{} is not TOML: {}{advice}", quote(line), error.message()) }
}

/// Gathers each value with its place in the text and its whole dotted key.
fn collect_leaves<'a>(
    prefix: &str,
    table: &'a DeTable<'a>,
    leaves: &mut Vec<(usize, String, &'a DeValue<'a>)>,
) {
    for (name, value) in table {
        let key = format!("{prefix}{}", name.get_ref());
        match value.get_ref() {
            DeValue::Table(inner) => collect_leaves(&format!("{key}."), inner, leaves),
            leaf => leaves.push((value.span().start, key, leaf)),
        }
    }
}

/// A value as it would be given in a flag, so that one parser serves every source.
fn as_text(value: &DeValue) -> String {
    match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map_or_else(|_| number.to_string(), |number| number.to_string()),
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(on) => on.to_string(),
        DeValue::Datetime(time) => time.to_string(),
        DeValue::Array(items) => {
            let items: Vec<String> = items.iter().map(|item| as_text(item.get_ref())).collect();
            format!("[{}]", items.join(","))
        }
        DeValue::Table(_) => "{...}".to_owned(),
    }
}

/// Numbers and switches go bare, and anything else in quotes.
fn as_toml(text: &str) -> toml::Value {
    let bare = text.parse::<toml::Value>().ok().filter(|value| {
        (value.is_bool() || value.is_integer() || value.is_float()) && value.to_string() == text
    });
    bare.unwrap_or_else(|| text.into())
}
