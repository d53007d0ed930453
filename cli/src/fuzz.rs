//! The fuzz target for what people write: input files, arguments and settings. An input is a byte
//! that says what follows, a byte that picks a variant of it, and then that.

use fastrand::Rng;
use serde::de::IgnoredAny;
use tidelog_config::{Settings, TopicSettings, time, units};

use crate::consume::format::Template;
use crate::escape;
use crate::input::testing::{gzip, read, read_live, utf16be, utf16le};
use crate::position::{Destination, Place, Range};

const FILE: u8 = 0;
const ARGUMENT: u8 = 1;
const CONFIG: u8 = 2;

const CSV: &str = "id,at,note\r\n1,2013-01-05 10:00,\"a \"\"b\"\"\nç\"\r\n2.5e3,1357380000,\r\n";
const JSON: &str =
    "{\"id\":\"é\\u00e9\",\"a\":{\"at\":\"2013-01-05\"}}\n{\"id\":7,\"a\":{\"at\":1357380000.5}}\n";

/// Flags, and a file that suits them.
const FILES: [(&str, &str); 13] = [
    ("--encoding raw", "one\r\n\ntwo"),
    ("-K :", "key:välue\n:\n"),
    ("--encoding shift_jis", "one\ntwo\n"),
    ("--format jsonl", JSON),
    ("--format jsonl --key-field id --time-field a.at", JSON),
    ("--format json --key-field id", "[{\"id\": \"a, ]\"},\n {\"id\":\n2}]"),
    ("--format csv --columns at,n --time-field at --text n", "1/5/2013,NA\n1/25/2013 9:30 PM,1\n"),
    ("--format records", r#"{"key_base64":"/w==","value":null,"headers":[{"key":"h"}]}"#),
    ("--format csv", CSV),
    ("--format csv", "Report\n\nName;Price\nx;1.234,5\ny;-0,5\n"),
    ("--format csv --key-field id --time-field at", CSV),
    ("--format csv --time-field at --time-unit us", "at\tn\n1357380000000000\t007\n"),
    ("--format csv --delimiter | --header-line 2 --decimal comma", "x\nA|B\n1.000,5|true\n"),
];

const ARGUMENTS: [&str; 12] = [
    "47:end",
    "-3",
    "+1",
    "@-1h30m:@-5s",
    "@2013-01-05T10:00:00+01:00:@2013-01-06",
    "@1357380000",
    "2013-01-05 10:00",
    "1.5GiB",
    "7d",
    "250ms",
    "compact,delete",
    r"%k\t%v%%\n",
];

/// A valid input.
pub fn generate(random: &mut Rng) -> Vec<u8> {
    let (kind, variant) = (random.choice([FILE, FILE, ARGUMENT, CONFIG]).unwrap(), random.u8(..));
    let (flags, file) = FILES[usize::from(variant) % FILES.len()];
    let bytes = match (kind, random.u8(..6)) {
        (ARGUMENT, _) => random.choice(ARGUMENTS).unwrap().into(),
        (CONFIG, _) => {
            let all = Settings::default().to_toml();
            (*random.choice(Vec::from_iter(all.split("\n\n"))).unwrap()).into()
        }
        _ if flags.contains("--encoding") => file.into(),
        (_, 0) => gzip(file),
        (_, 1) => utf16le(&format!("\u{feff}{file}")),
        (_, 2) => utf16be(&format!("\u{feff}{file}")),
        _ => file.into(),
    };
    [vec![kind, variant], bytes].concat()
}

/// Tells whether it was accepted.
pub fn check(input: &[u8]) -> bool {
    match *input {
        [FILE, variant, ref bytes @ ..] => check_file(variant.into(), bytes),
        [ARGUMENT, variant, ref bytes @ ..] => {
            let text = String::from_utf8_lossy(bytes);
            assert!(!escape::line(&text).contains(char::is_control));
            check_position(&text)
                | check_units(&text)
                | check_setting(variant.into(), &text)
                | check_template(&text)
        }
        [CONFIG, _, ref bytes @ ..] => check_config(bytes),
        _ => false,
    }
}

/// Records come in the order of their lines and before any error, from a file or from a pipe.
fn check_file(variant: usize, bytes: &[u8]) -> bool {
    let (flags, _) = FILES[variant % FILES.len()];
    let pieces = Vec::from_iter(bytes.chunks(variant / FILES.len() + 1));
    let (file, (pipe, _)) = (read(flags, bytes), read_live(flags, &pieces));
    for outcome in [&file, &pipe] {
        // Only `json` can have several records on a line.
        let precedes = |a: u64, b: u64| a < b || (a == b && flags.contains("json "));
        assert!(outcome.lines.is_sorted_by(|&a, &b| precedes(a, b)), "{outcome:?}");
        if let Some(error) = &outcome.error {
            let line =
                error.strip_prefix("line ").and_then(|it| it.split(':').next()?.parse().ok());
            let last = outcome.lines.last().copied().unwrap_or(0);
            assert!(line.is_some_and(|line| precedes(last, line)), "{outcome:?}");
        }
        if flags.contains("json") || flags.contains("csv") {
            let is_json = |value: &Vec<u8>| {
                str::from_utf8(value).is_ok_and(|it| serde_json::from_str::<IgnoredAny>(it).is_ok())
            };
            assert!(outcome.bytes.iter().all(is_json), "{outcome:?}");
        }
    }
    assert!(file.error.is_none() || file.bytes.is_empty(), "{file:?}");
    // A pipe's layout and types depend on how much has arrived.
    if flags == "--encoding raw" {
        assert_eq!((&file.lines, &file.bytes), (&pipe.lines, &pipe.bytes));
    }
    file.error.is_none()
}

/// A place means the same wherever one is taken.
fn check_position(text: &str) -> bool {
    let (range, destination) = (text.parse::<Range>(), text.parse::<Destination>());
    match text.parse::<Place>() {
        // This kind moves with the clock.
        Ok(_) if text.starts_with("@-") => assert!(range.is_ok() && destination.is_ok()),
        Ok(from) => {
            assert_eq!(range, Ok(Range { from, until: None }));
            assert_eq!(destination, Ok(Destination::At(from)));
        }
        Err(_) => assert!(!matches!(destination, Ok(Destination::At(_)))),
    }
    let time = time::parse(text);
    assert!(time.is_none_or(|it| it.unsigned_abs() < 1 << 48) || text.parse::<i64>().is_ok());
    range.is_ok() || destination.is_ok() || time.is_some()
}

/// What is printed reads back as the same.
fn check_units(text: &str) -> bool {
    let (size, duration) = (units::parse_size(text).ok(), units::parse_millis(text).ok());
    assert_eq!(size.and_then(|it| units::parse_size(&units::format_size(it)).ok()), size);
    let again = duration.and_then(|it| units::parse_duration(&units::format_duration(it)).ok());
    assert_eq!(again, duration);
    size.is_some() || duration.is_some()
}

fn check_setting(variant: usize, text: &str) -> bool {
    let keys = Vec::from_iter(TopicSettings::default().to_map().into_keys());
    let key = &keys[variant % keys.len()];
    let Ok(canonical) = TopicSettings::canonical(key, text) else { return false };
    assert_eq!(TopicSettings::canonical(key, &canonical).unwrap(), canonical);
    true
}

/// Any text can be printed, once it is escaped.
fn check_template(text: &str) -> bool {
    assert!(
        format!("%v{}", text.replace('%', "%%").replace('\\', r"\\")).parse::<Template>().is_ok()
    );
    text.parse::<Template>().is_ok()
}

/// Settings that are accepted can be printed and read back.
fn check_config(bytes: &[u8]) -> bool {
    let load = |bytes: &[u8]| {
        let (file, mut settings) = (tempfile::NamedTempFile::new().unwrap(), Settings::default());
        std::fs::write(&file, bytes).unwrap();
        settings.apply_file(file.path()).map(|()| settings)
    };
    let Ok(settings) = load(bytes) else { return false };
    assert_eq!(load(settings.to_toml().as_bytes()).unwrap().to_toml(), settings.to_toml());
    settings.validate().is_ok()
}

#[test]
fn mutated_files_arguments_and_settings_are_refused_or_read_consistently() {
    crate::seeded::run(250, generate, check);
}
