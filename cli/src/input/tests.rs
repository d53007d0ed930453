use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{GBK, SHIFT_JIS, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252};

use super::Format;
use super::blocks::MAX_LINE_BYTES;
use super::testing::*;

const JSONL: &str = "--format jsonl";
const JSON: &str = "--format json";
const TEN_O_CLOCK: i64 = 1_357_380_000_000;

/// An input of each format, and the flags that read it.
const INPUTS: [(&str, &str); 5] = [
    ("", "Zoë € one\ntwo\n"),
    ("--format jsonl --key-field a", "{\"a\":\"Zoë €\"}\n{\"a\":2}\n"),
    ("--format json --key-field a", "[{\"a\":\n\"Zoë €\"},\n{\"a\":25}]\n"),
    ("--format csv --key-field a", "a,b\nZoë €,1\n\"two, quoted\",2\n"),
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
        b"\xff",
        b"\xfe\0\x01",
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
    let outcome = read_piped("-K ::", "a::b::c\n::d\ne::\nf\n");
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
        assert_refused("", [&whole, tail].concat(), 3, 2, &["gzip"]);
    }
}

#[test]
fn text_that_is_not_utf8_must_have_its_encoding_named() {
    for (encoding, text) in [
        (WINDOWS_1250, "\"Poznań\""),
        (WINDOWS_1252, "\"Zoë’s 5 €\""),
        (WINDOWS_1251, "\"Москва\""),
        (SHIFT_JIS, "\"テスト\""),
        (GBK, "\"北京\""),
    ] {
        let bytes = [b"1\n", &*encoding.encode(text).0].concat();
        for format in [JSONL, JSON] {
            assert_refused(format, &bytes, 2, 1, &["not UTF-8", "--encoding"]);
            let named = format!("{format} --encoding {}", encoding.name());
            assert_eq!(read(&named, &bytes).values(), ["1", text]);
        }
    }
}

#[test]
fn utf16_without_a_byte_order_mark_must_be_named() {
    for (flags, text) in &INPUTS[1..] {
        let ascii = text.replace(['ë', '€'], "e");
        for (name, bytes) in [("utf-16le", utf16le(&ascii)), ("utf-16be", utf16be(&ascii))] {
            assert_refused(flags, &bytes, 1, 0, &["--encoding"]);
            assert_eq!(read(&format!("{flags} --encoding {name}"), bytes), read(flags, &ascii));
        }
    }
}

#[test]
fn bytes_that_the_encoding_lacks_are_an_error_on_their_line() {
    let lone_surrogate = [utf16le("\u{feff}1\n\""), vec![0, 0xd8], utf16le("\"\n")].concat();
    assert_refused(JSONL, lone_surrogate, 2, 1, &["UTF-16LE", "--encoding"]);
    assert_refused("--encoding shift_jis", b"a\n\x81\n", 2, 1, &["Shift_JIS"]);
    assert_refused(JSONL, b"\xef\xbb\xbf1\n\"\xe9\"\n", 2, 1, &["not UTF-8"]);
    assert_eq!(read(JSONL, "\u{feff}\"\u{fffd}\"").values(), ["\"\u{fffd}\""]);
}

#[test]
fn a_byte_order_mark_beats_the_flag() {
    for bytes in ["\u{feff}é\n".into(), utf16be("\u{feff}é\n")] {
        assert_eq!(read("--encoding windows-1252", bytes).values(), ["é"]);
    }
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
            let (flags, input) = (format!("{JSONL} {flags}"), format!("{{\"a\":1}}\n\n{bad}\n"));
            assert_refused(&flags, input, 3, 1, &[bad, "not one JSON value"]);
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
fn a_json_document_among_json_lines_is_told_its_format() {
    read(JSONL, "[\n{\"a\":1}\n]\n").assert_stopped(1, 0, &[JSON]);
    read(JSONL, "{\n\"a\":1\n}\n").assert_stopped(1, 0, &[JSON]);
    read(JSONL, "[{\"a\":1},{\"a\":2}]\n").assert_warned(&["one record", JSON]);
}

#[test]
fn each_element_of_an_array_is_a_record_however_it_is_laid_out() {
    let elements = [r#"{"a":1.50,"b":"x, \"]\" \\"}"#, r#"{"a":"\u00e9","b":[1,{}]}"#];
    let indented = "[\n  {\n    \"a\": 1.50,\n    \"b\": \"x, \\\"]\\\" \\\\\"\n  },\n  \
        {\"a\": \"\\u00e9\", \"b\": [1, {}]}\n]\n";
    for (text, lines) in [(&*format!("[{}]", elements.join(",")), [1, 1]), (indented, [2, 6])] {
        let flags = "--format json --key-field a";
        let bytes: Vec<_> = text.as_bytes().chunks(1).collect();
        for outcome in [read(flags, text), read_live(flags, &bytes).0] {
            assert_eq!(outcome.values(), elements);
            assert_eq!(outcome.keys, [Some("1.50".into()), Some("é".into())]);
            assert_eq!(outcome.lines, lines);
        }
    }
    assert_eq!(read(JSON, " [ ] "), Outcome::default());
    assert_eq!(read(JSON, "[12,null,[3]]").values(), ["12", "null", "[3]"]);
}

#[test]
fn an_array_is_read_as_a_stream_so_its_line_may_pass_the_limit() {
    let element = format!("\"{}\",", "x".repeat(1 << 20));
    let outcome = read(JSON, format!("[{}0]", element.repeat((MAX_LINE_BYTES >> 20) + 1)));
    assert_eq!(outcome.values().len(), (MAX_LINE_BYTES >> 20) + 2);
    assert_eq!(read_live(JSON, &["[{\"a\":10000},", "{\"a\":", "2}", "]"]).1, [1, 1, 2, 2]);
}

#[test]
fn json_that_is_not_one_array_has_a_record_for_each_value() {
    assert_eq!(
        read(JSON, "{\"a\": 1}\n{\n \"a\": 2\n}\n3").values(),
        ["{\"a\": 1}", "{\"a\":2}", "3"]
    );
    assert_eq!(read(JSON, "[1,2]\n[3,4]\n").values(), ["[1,2]", "[3,4]"]);
}

#[test]
fn a_broken_array_is_an_error_on_its_line() {
    for (rest, line, words) in [
        (",\n{\"a\":\nNaN}]", 4, "NaN"),
        (",\n]", 3, "ends with a comma"),
        ("\n{\"a\":2}]", 3, "without a comma"),
        (",\n{\"a\":", 3, "ends inside"),
        (",", 2, "before its array is closed"),
        ("]\n[]", 3, "follows the array"),
        (",\n{\"b\":2}]", 3, "element 2"),
    ] {
        let input = format!("[\n{{\"a\":1}}{rest}");
        assert_refused("--format json --key-field a", input, line, 1, &[words]);
    }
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
    read_piped(flags, "{\"user\":{\"id\":1}}\n{\"user\":{\"ids\":1}}\n").assert_stopped(
        2,
        1,
        &["no field \"user.id\"", "did you mean \"user.ids\"?"],
    );
    read(flags, "{\"user\":7}\n").assert_stopped(1, 0, &["no field"]);
}

#[test]
fn other_json_is_not_taken_for_records() {
    assert_refused("--format records", "{\"value\":null}\n{\"a\":1}\n", 2, 1, &["jsonl"]);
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
        ("--date-order mdy", "\"1/5/2013 10:00:00 AM\""),
        ("--date-order mdy", "\"1/5/13 5:00 -0500\""),
        ("--date-order dmy", "\"05.01.2013, 10:00\""),
        ("--date-order ymd", "\"13-01-05 10:00\""),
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
        ("\"01/05/2013\"", "--date-order"),
        ("\"05.01.2013 10:00\"", "--date-order"),
        ("\"25/01/13\"", "--date-order"),
        ("\"Jan 5\"", "year first"),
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

/// The flags and the input for each format that has a time field, with `dates` from line 2 on.
fn dated(dates: &[&str]) -> [(&'static str, String); 3] {
    let objects: Vec<_> = dates.iter().map(|date| format!("{{\"at\":\"{date}\"}}")).collect();
    [
        ("--format csv --time-field at", format!("at\n{}\n", dates.join("\n"))),
        ("--format jsonl --time-field at", format!("\n{}\n", objects.join("\n"))),
        ("--format json --time-field at", format!("[\n{}]\n", objects.join(",\n"))),
    ]
}

#[test]
fn one_date_that_has_only_one_reading_settles_the_order_of_all() {
    const DAY: i64 = 86_400_000;
    let times = [Some(TEN_O_CLOCK + 43_200_000), Some(TEN_O_CLOCK + 20 * DAY)];
    for dates in
        [["01/05/2013 10:00 pm", "01/25/2013 10:00"], ["5.1.2013 22:00", "25.1.2013 10:00"]]
    {
        for (flags, input) in dated(&dates) {
            assert_eq!(read(flags, &input).times, times, "{input}");
            assert_eq!(read_piped(flags, &input).times, times, "{input}");
        }
    }
    assert_eq!(read_time("", "\"01/01/1970 12:00 AM\"").times, [Some(0)]);
}

#[test]
fn dates_that_leave_their_order_open_or_contradict_it_are_refused() {
    for (flags, input) in dated(&["01/01/2013", "01/05/2013", "02/05/2013"]) {
        assert_refused(flags, input, 3, 0, &["\"01/05/2013\"", "\"at\"", "--date-order"]);
    }
    for (flags, input) in dated(&["01/25/2013", "25/01/2013"]) {
        assert_refused(flags, &input, 3, 1, &["line 2 has the month first", "--date-order"]);
        assert_refused(&format!("{flags} --date-order dmy"), input, 2, 0, &["--date-order"]);
    }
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
        ("a.json", Format::Json),
        ("a.csv.txt", Format::Lines),
        ("csv.gz", Format::Lines),
    ] {
        assert_eq!(options("").format(Some(Path::new(name))).unwrap(), format, "{name}");
    }
    assert_eq!(options("-K :").format(Some(Path::new("a.json"))).unwrap(), Format::Jsonl);
    assert_eq!(options(JSONL).format(Some(Path::new("a.csv"))).unwrap(), Format::Jsonl);
}
