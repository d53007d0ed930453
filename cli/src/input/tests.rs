use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{GBK, SHIFT_JIS, WINDOWS_1251, WINDOWS_1252};

use super::testing::*;
use super::{Format, MAX_LINE_BYTES};

const JSONL: &str = "--format jsonl";
const TEN_O_CLOCK: i64 = 1_357_380_000_000;

/// An input of each format, and the flags that read it.
const INPUTS: [(&str, &str); 4] = [
    ("", "Zoë € one\ntwo\n"),
    ("--format jsonl --key-field a", "{\"a\":\"Zoë €\"}\n{\"a\":2}\n"),
    ("--format csv --key-field a", "a,b\nZoë €,1\n\"two\nlines\",2\n"),
    ("--format records", "{\"value\":\"Zoë €\"}\n{\"key\":\"k\",\"value\":\"2\"}\n"),
];

/// `text` in the ways that editors save it, whatever its format.
fn saved_forms(text: &str) -> Vec<Vec<u8>> {
    let (marked, crlf) = (format!("\u{feff}{text}"), text.replace('\n', "\r\n"));
    let (start, end) = text.as_bytes().split_at(7);
    vec![
        marked.clone().into(),
        crlf.clone().into(),
        text.trim_end().into(),
        utf16le(text),
        utf16be(text),
        utf16le(&format!("\u{feff}{crlf}")),
        utf16be(&marked),
        gzip(text),
        gzip(utf16le(&marked)),
        [gzip(start), gzip(""), gzip(end)].concat(),
    ]
}

#[test]
fn every_way_of_saving_a_file_gives_the_same_records() {
    for (flags, text) in INPUTS {
        let clean = read(flags, text);
        assert_eq!(clean.values().len(), 2);
        for form in saved_forms(text) {
            assert_eq!(read(flags, &form), clean, "{flags}: {}", form.escape_ascii());
        }
    }
}

#[test]
fn text_gives_the_same_records_wherever_a_pipe_cuts_it() {
    for (flags, text) in &INPUTS[1..] {
        let clean = read(flags, text);
        for form in saved_forms(text).into_iter().chain([text.replace('\n', "\r").into()]) {
            let bytes: Vec<_> = form.chunks(1).collect();
            assert_eq!(read_live(flags, &bytes).0, clean, "{}", form.escape_ascii());
            for cut in 1..form.len() {
                let (outcome, _) = read_live(flags, &[&form[..cut], &form[cut..]]);
                assert_eq!(outcome, clean, "{} cut at {cut}", form.escape_ascii());
            }
        }
    }
}

#[test]
fn a_record_is_handed_on_before_the_next_read() {
    assert_eq!(read_live("", &["\n", "a\nb", "\n"]).1, [1, 2, 3]);
    assert_eq!(read_live(JSONL, &["1\r", "\n2\n"]).1, [1, 2]);
    assert_eq!(read_live("", &[gzip("a\n"), gzip("b\n")]).1, [1, 2]);
    assert_eq!(read_live("", &[utf16le("\u{feff}a\n"), utf16le("b\n")]).1, [1, 2]);
}

#[test]
fn an_empty_input_has_no_records() {
    for (flags, _) in INPUTS {
        for input in [vec![], "\u{feff}".into(), gzip("")] {
            assert_eq!(read(flags, input), Outcome::default());
        }
    }
}

#[test]
fn lines_keep_their_bytes() {
    let lines: [&[u8]; 8] = [
        b"\xff\xfe",
        b"\xfe\xff\0\x01",
        b"a\0b\0",
        b"\x1f\x8b",
        b"caf\xe9",
        b"",
        b"  a\rb\t",
        b"PK\x03\x04",
    ];
    for first in 0..lines.len() {
        let lines = [&lines[first..], &lines[..first]].concat();
        assert_eq!(read("", [lines.join(&b'\n'), vec![b'\n']].concat()).bytes, lines);
        assert_eq!(read("", [lines[0], b"\n"].concat()).bytes, lines[..1]);
    }
}

#[test]
fn raw_lines_are_never_taken_for_anything_else() {
    for line in ["\u{feff}a".into(), utf16le("\u{feff}text"), b"\x1f\x8b\x08".to_vec()] {
        assert_eq!(read("--encoding raw", &line).bytes, [line]);
    }
}

#[test]
fn lines_that_end_only_in_carriage_returns_are_one_record_with_a_warning() {
    let outcome = read("", "a\rb\r");
    assert_eq!(outcome.values(), ["a\rb\r"]);
    outcome.assert_warned(&["carriage returns", "tr "]);
}

#[test]
fn a_line_is_split_at_the_first_separator() {
    let outcome = read("-K ::", "a::b::c\n::d\ne::\nf\n");
    assert_eq!(outcome.keys, ["a", "", "e"].map(|key| Some(key.to_owned())));
    assert_eq!(outcome.bytes, [&b"b::c"[..], b"d", b""]);
    outcome.assert_stopped(4, 3, &["\"f\" has no \"::\""]);
    assert_eq!(read("-K \\t --format jsonl", "a\t[1]\nb\t\n").values(), ["[1]", ""]);
}

#[test]
fn a_line_may_reach_the_limit_but_an_endless_one_is_refused() {
    let longest = io::repeat(b'x').take(MAX_LINE_BYTES as u64).chain(&b"\r\n"[..]);
    let outcome = read_from("", longest.chain(io::repeat(b'y')));
    outcome.assert_stopped(2, 1, &["16 MiB"]);
    assert_eq!(outcome.bytes[0].len(), MAX_LINE_BYTES);
}

#[test]
fn damaged_gzip_is_an_error_after_the_lines_that_were_whole() {
    let (whole, next) = (gzip("a\nb\nhalf a li"), gzip("ne\n"));
    for tail in [&next[..5], b"this is not gzip"] {
        read("", [&whole, tail].concat()).assert_stopped(3, 2, &["gzip"]);
    }
}

#[test]
fn windows_1252_is_read_with_a_warning() {
    let outcome = read(JSONL, WINDOWS_1252.encode("1\n\"Zoë’s 5 €\"\n\"ação\"\n").0);
    assert_eq!(outcome.values(), ["1", "\"Zoë’s 5 €\"", "\"ação\""]);
    outcome.assert_warned(&["line 2", "Windows-1252"]);
}

#[test]
fn other_encodings_must_be_named() {
    for (encoding, text) in
        [(WINDOWS_1251, "\"Москва\""), (SHIFT_JIS, "\"テスト\""), (GBK, "\"北京\"")]
    {
        let bytes = encoding.encode(text).0;
        read(JSONL, &bytes).assert_stopped(1, 0, &["--encoding"]);
        assert_eq!(
            read(&format!("{JSONL} --encoding {}", encoding.name()), bytes).values(),
            [text]
        );
    }
}

#[test]
fn a_change_of_encoding_is_an_error_on_its_line() {
    read(JSONL, b"\"\xc3\xa9\"\n2\n\"\xe9\"\n").assert_stopped(3, 2, &["encoding"]);
    read(JSONL, b"\"\xe9\"\n2\n\"\xc3\xa9\"\n").assert_stopped(3, 2, &["encoding"]);
    let lone_surrogate = [utf16le("\u{feff}1\n\""), vec![0, 0xd8], utf16le("\"\n")].concat();
    read(JSONL, lone_surrogate).assert_stopped(2, 1, &["UTF-16LE"]);
}

#[test]
fn a_workbook_is_not_taken_for_text() {
    read("--format csv", b"PK\x03\x04\x14\0").assert_stopped(1, 0, &["save the sheet as CSV"]);
}

#[test]
fn json_lines_are_stored_unchanged_and_blank_ones_skipped() {
    let outcome = read(JSONL, " { \"b\" : 1.50, \"a\":\"\\u00e9\" } \n\n  \t\n\u{feff}null\n");
    assert_eq!(outcome.values(), [" { \"b\" : 1.50, \"a\":\"\\u00e9\" } ", "null"]);
    assert_eq!(outcome.lines, [1, 4]);
}

#[test]
fn a_line_that_is_not_json_is_an_error_with_or_without_a_field() {
    for flags in ["", "--key-field a", "--time-field a"] {
        for bad in ["{\"a\":1,}", "{\"a\":1} x", "{\"a\":NaN}", "// note", "{\"a\":1"] {
            let outcome = read(&format!("{JSONL} {flags}"), format!("{{\"a\":1}}\n\n{bad}\n"));
            outcome.assert_stopped(3, 1, &[bad, "not one JSON value"]);
        }
    }
}

#[test]
fn a_fault_far_into_a_long_line_is_quoted() {
    for end in ["\"a\":NaN}", "\"a\":1,}", "\"a\":1}x"] {
        read(JSONL, format!("{{\"b\":\"{}\",{end}", "é".repeat(100))).assert_stopped(1, 0, &[end]);
    }
}

#[test]
fn a_json_document_is_told_how_to_become_lines() {
    read(JSONL, "[\n{\"a\":1}\n]\n").assert_stopped(1, 0, &["jq -c '.[]'"]);
    read(JSONL, "{\n\"a\":1\n}\n").assert_stopped(1, 0, &["jq -c ."]);
    read(JSONL, "[{\"a\":1},{\"a\":2}]\n").assert_warned(&["one record", "jq -c '.[]'"]);
}

#[test]
fn a_key_is_the_unquoted_text_at_a_dotted_path() {
    let json = r#"{"u":{"id":1.50,"n":"a\"\u00e9","x":null},"a.b":{"c":true},"l":[0,{"k":"v"}],"\u0065":"","U":{"id":2}}"#;
    for (path, key) in [
        ("u.id", Some("1.50")),
        ("U.id", Some("2")),
        ("u.N", Some("a\"é")),
        ("u.x", None),
        ("a.b.c", Some("true")),
        ("l.1.k", Some("v")),
        ("e", Some("")),
    ] {
        assert_eq!(read(&format!("{JSONL} --key-field {path}"), json).keys, [key.map(Into::into)]);
    }
}

#[test]
fn a_missing_field_is_an_error_that_suggests_another() {
    let flags = "--format jsonl --key-field user.id";
    read(flags, "{\"user\":{\"id\":1}}\n{\"user\":{\"ids\":1}}\n").assert_stopped(
        2,
        1,
        &["no field \"user.id\"", "did you mean \"user.ids\"?"],
    );
    read(flags, "{\"user\":7}\n").assert_stopped(1, 0, &["no field"]);
}

#[test]
fn other_json_is_not_taken_for_records() {
    read("--format records", "{\"value\":null}\n{\"a\":1}\n").assert_stopped(2, 1, &["jsonl"]);
    read("--format records", "{\"value\":7}\n").assert_stopped(1, 0, &["not a record"]);
}

fn read_time(flags: &str, json: &str) -> Outcome {
    read(&format!("{JSONL} --time-field t {flags}"), format!("{{\"t\":{json}}}"))
}

#[test]
fn every_spelling_of_a_time_gives_the_same_event_time() {
    for (flags, json) in [
        ("", "\"2013-01-05T10:00:00Z\""),
        ("", "\"2013-01-05T15:30:00+05:30\""),
        ("", "\"2013-01-05 10:00\""),
        ("", "\" 2013-01-05 10:00:00.000 UTC\""),
        ("", "\"2013/01/05 05:00:00 -0500\""),
        ("", "1357380000"),
        ("", "\"1357380000\""),
        ("", "1357380000.0"),
        ("", "1357380000000"),
        ("--time-unit us", "1357380000000000"),
        ("--time-unit ns", "1357380000000000999"),
    ] {
        assert_eq!(read_time(flags, json).times, [Some(TEN_O_CLOCK)], "{json}");
    }
    assert_eq!(read_time("", "1357380000.25").times, [Some(TEN_O_CLOCK + 250)]);
    assert_eq!(read_time("", "-0.5").times, [Some(-500)]);
    assert_eq!(read_time("", "\"2013-01-05\"").times, [Some(TEN_O_CLOCK - 36_000_000)]);
}

#[test]
fn a_time_that_could_mean_two_things_is_refused() {
    for (json, fix) in [
        ("\"01/05/2013\"", "year first"),
        ("\"05.01.2013 10:00\"", "year first"),
        ("1.35738E+12", "all the digits"),
        ("20130105", "--time-unit s"),
        ("41279.4167", "--time-unit s"),
        ("20130105100000", "--time-unit us"),
    ] {
        read_time("", json).assert_stopped(1, 0, &[json, fix]);
    }
    read_time("", "null").assert_stopped(1, 0, &["empty"]);
    read_time("--time-unit s", "1357380000000").assert_stopped(1, 0, &["9999"]);
}

#[test]
fn small_times_are_seconds_with_one_warning() {
    let outcome = read("--format csv --time-field t", "t\n0\n2\n41279\n");
    assert_eq!(outcome.times, [Some(0), Some(2_000), Some(41_279_000)]);
    outcome.assert_warned(&["--time-unit"]);
    assert_eq!(read_time("--time-unit ms", "41279").times, [Some(41_279)]);
}

#[test]
fn the_format_follows_the_extension_under_gz() {
    for (name, format) in [
        ("a.csv", Format::Csv),
        ("b.jsonl/A.TSV.GZ", Format::Csv),
        ("a.ndjson.gz", Format::Jsonl),
        ("a.csv.txt", Format::Lines),
        ("csv.gz", Format::Lines),
    ] {
        assert_eq!(options("").format(Some(Path::new(name))).unwrap(), format, "{name}");
    }
    assert_eq!(options(JSONL).format(Some(Path::new("a.csv"))).unwrap(), Format::Jsonl);
}
