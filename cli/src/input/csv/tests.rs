use std::io::{self, Read};

use crate::input::testing::{Outcome, read_from, read_live};

const CLEAN: &str = "\
id,at,name,price
007,2013-01-05T10:00:00Z,\"Li, Bo\",12.50
8,2013-01-05T11:00:00Z,Zoë,
";
const OBJECTS: [&str; 2] = [
    r#"{"id":"007","at":"2013-01-05T10:00:00Z","name":"Li, Bo","price":12.50}"#,
    r#"{"id":8,"at":"2013-01-05T11:00:00Z","name":"Zoë","price":null}"#,
];

fn read(flags: &str, text: impl AsRef<[u8]>) -> Outcome {
    read_from(&format!("--format csv {flags}"), text.as_ref())
}

fn delimited(by: &str) -> String {
    CLEAN.replace(',', by).replace(&format!("Li{by} Bo"), "Li, Bo")
}

/// What each of `cells` becomes, in a column of a file with semicolons or commas.
fn cells(flags: &str, delimiter: char, cells: &[&str]) -> Vec<String> {
    let rows: String = cells.iter().map(|cell| format!("x{delimiter}\"{cell}\"\n")).collect();
    let outcome = read(flags, format!("a{delimiter}b\n{rows}"));
    outcome
        .values()
        .iter()
        .map(|json| json[r#"{"a":"x","b":"#.len()..json.len() - 1].into())
        .collect()
}

#[test]
fn a_row_becomes_an_object_with_its_key_and_time() {
    let outcome = read("--key-field id --time-field AT", CLEAN);
    assert_eq!(outcome.values(), OBJECTS);
    assert_eq!(outcome.keys, [Some("007".into()), Some("8".into())]);
    assert_eq!(outcome.times, [Some(1_357_380_000_000), Some(1_357_383_600_000)]);
    assert_eq!(outcome.warnings, [""; 0]);
}

#[test]
fn every_layout_gives_the_same_records_from_a_file_and_line_by_line() {
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    let quoted = "\"id\",\"at\",\"name\",\"price\"\n\
        \"007\",\"2013-01-05T10:00:00Z\",\"Li, Bo\",\"12.50\"\n\
        \"8\",\"2013-01-05T11:00:00Z\",\"Zoë\",\"\"\n";
    for text in [
        delimited(";"),
        delimited("\t"),
        delimited("|"),
        delimited(" , "),
        delimited(";").replace("12.50", "12,50"),
        delimited(";").replace("\"Li, Bo\"", "Li, Bo"),
        quoted.to_owned(),
        quoted.replace("\",\"", "\";\""),
        format!("sep=:\n{}", quoted.replace("\",\"", "\":\"")),
        format!("\"sep=;\";;;\n{}", delimited(";")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\r\r\n"),
        CLEAN.replace('\n', ",,\n"),
        CLEAN.replace('\n', "\n  \n,,,\n"),
        format!("\n\n,,,\n{CLEAN}"),
        format!("Prices\n{CLEAN}"),
        format!("Prices,,,\n,,,\n{CLEAN}"),
        format!("Prices, January 2013\n{CLEAN}"),
        format!("Prices, January 2013\n\n{}", delimited(";")),
        format!("\"Best\" prices\n{CLEAN}"),
        format!("# Exported: 2013-01-06\n# Source: shop\n# Rows: 2\n{CLEAN}"),
        format!("Order,,Item,\n{CLEAN}"),
        format!(" ID ,At,\"NAME \",PriCe\n{rows}"),
        format!("{header}\n{}", rows.replacen('\n', &format!("\n\u{feff}{header}\n"), 1)),
    ] {
        let lines: Vec<_> = text.split_inclusive(['\n', '\r']).collect();
        for outcome in [read("", &text), read_live("--format csv", &lines).0] {
            assert_eq!(outcome.error, None, "{text}");
            assert_eq!(outcome.values(), OBJECTS, "{text}");
        }
    }
}

#[test]
fn a_row_is_handed_on_as_soon_as_it_is_whole() {
    let counts = |pieces: &[&str]| read_live("--format csv", pieces).1;
    assert_eq!(counts(&["a,b\n", "1,2\n", "3,\"x\n", "y\"\n"]), [0, 1, 1, 2]);
    assert_eq!(counts(&["a;b\r", "x;y\r"]), [0, 1]);
    assert_eq!(counts(&["name\n", "Bo\n", "Al\n"]), [0, 1, 2]);
    assert_eq!(counts(&["Title\n", "a,b\n", "1,2\n"]), [0, 0, 1]);
    assert_eq!(counts(&["a,b\n", "x,\n", ",y\n"]), [0, 1, 2]);
}

#[test]
fn a_skipped_title_is_announced_and_lines_keep_their_numbers() {
    let outcome = read("", "Sales, January\n\nname,sum\n\"B\no\",5\nAl,6\n");
    outcome.assert_warned(&["line 1", "\"Sales, January\"", "line 3", "--header-line"]);
    assert_eq!(outcome.lines, [4, 6]);
}

#[test]
fn a_table_with_little_to_go_by_keeps_its_first_line_as_the_header() {
    for (text, first) in [
        ("note\nhello\na; b\nworld\n", r#"{"note":"hello"}"#),
        ("name\n\"Li, Bo\"\nname\n", r#"{"name":"Li, Bo"}"#),
        ("name,\nBo,\nAl,\n", r#"{"name":"Bo"}"#),
        ("name,age\nBo,n/a\nAl,5\n", r#"{"name":"Bo","age":"n/a"}"#),
        ("id,tags\n1,a;b;c\n2,d;e;f\n", r#"{"id":1,"tags":"a;b;c"}"#),
        ("land,2020,2021\nChad,1,2\n", r#"{"land":"Chad","2020":1,"2021":2}"#),
        (",name\n0,Bo\n", r#"{"column_1":0,"name":"Bo"}"#),
        ("# id,userId\n1,2\n", r##"{"# id":1,"userId":2}"##),
        ("#,name\n1,Bo\n", r##"{"#":1,"name":"Bo"}"##),
    ] {
        assert_eq!(read("", text).values()[0], first, "{text}");
    }
    assert_eq!(read("", "a,b\n"), Outcome::default());
}

#[test]
fn a_layout_that_could_be_read_in_two_ways_names_the_flag_that_settles_it() {
    for (text, line, flag, value, first) in [
        ("a,b\nx,y,z\nu,v,w\n", 1, "--header-line", "2", r#"{"x":"u","y":"v","z":"w"}"#),
        ("\nBo,5\nAl,6\n", 2, "--header-line", "2", r#"{"bo":"Al","5":6}"#),
        ("a,b;c\nx,y;z\n", 1, "--delimiter", ";", r#"{"a,b":"x,y","c":"z"}"#),
        ("price\n1,5\n2,5\n", 2, "--delimiter", ";", r#"{"price":1.5}"#),
        ("a;b\nx;1.234\n", 2, "--decimal", "comma", r#"{"a":"x","b":1234}"#),
        ("a;b\nx;1,234\n", 2, "--decimal", "comma", r#"{"a":"x","b":1.234}"#),
    ] {
        read("", text).assert_stopped(line, 0, &[flag]);
        assert_eq!(read(&format!("{flag} {value}"), text).values()[0], first);
    }
    read("--header-line 9", CLEAN).assert_stopped(4, 0, &["--header-line"]);
}

#[test]
fn numbers_keep_their_text_and_codes_stay_text() {
    let numbers = ["0", "-0.50", "1E+5", "12345678901234567890123", "0.1000000000000000055"];
    let text =
        ["007", "-01", "+5", ".5", "5.", "1e", "12E345", "NaN", "true", "1.2.3", "10.100.200.250"];
    for delimiter in [',', ';'] {
        assert_eq!(cells("", delimiter, &numbers), numbers);
        assert_eq!(cells("", delimiter, &text), text.map(|cell| format!("\"{cell}\"")));
    }
}

#[test]
fn a_typeset_minus_and_full_width_digits_are_numbers() {
    let typed = ["−1", "−0.50", "１５４５", "－３９．０２", "-７", "００７", "１番"];
    let read = ["-1", "-0.50", "1545", "-39.02", "-7", "\"００７\"", "\"１番\""];
    for delimiter in [',', ';'] {
        assert_eq!(cells("", delimiter, &typed), read);
    }
    assert_eq!(cells("", ';', &["−１，５", "−1.234"]), ["-1.5", "-1234"]);
}

#[test]
fn an_accountants_negative_stays_text_with_a_warning() {
    for cell in ["(1)", "1.50-"] {
        assert_eq!(cells("", ',', &[cell]), [format!("\"{cell}\"")]);
        read("", format!("a,b\nx,{cell}\n")).assert_warned(&["line 2", cell, "minus sign"]);
    }
}

#[test]
fn between_semicolons_the_numbers_show_their_decimal_mark() {
    let comma = ["-12,50", "1.234", "1,234", "1.234.567,8", "1\u{a0}234", "1 234,5", "1,5E-07"];
    let plain = ["-12.50", "1234", "1.234", "1234567.8", "1234", "1234.5", "1.5E-07"];
    assert_eq!(cells("", ';', &comma), plain);
    assert_eq!(cells("", ';', &["0.125", "1.234", "1,234"]), ["0.125", "1.234", "1234"]);
    assert_eq!(read("", "a;b\n1,234;0,5\n").values(), [r#"{"a":1.234,"b":0.5}"#]);
    read("", "a;b\n1.5;0,5\n1,234;1\n").assert_stopped(3, 1, &["\"1,234\"", "--decimal"]);
}

#[test]
fn elsewhere_a_local_number_is_text_with_a_warning_until_the_mark_is_given() {
    let text = "a,b\nx,\"1,234.5\"\ny,\"2,000\"\n";
    read("", text).assert_warned(&["line 2", "\"1,234.5\"", "--decimal point"]);
    assert_eq!(cells("", ',', &["1,234.5"]), ["\"1,234.5\""]);
    assert_eq!(cells("--decimal point", ',', &["1,234.5", "1,2"]), ["1234.5", "\"1,2\""]);
    assert_eq!(cells("--decimal comma", '\t', &["12,5"]), ["12.5"]);
}

#[test]
fn text_among_numbers_and_a_row_of_totals_are_pointed_out() {
    read("", "a,b\nx,1\ny,n/a\nz,-\n").assert_warned(&["line 3", "\"n/a\"", "\"b\""]);
    read("", "a,b\n,kg\ny,1\n").assert_warned(&["line 2", "\"kg\""]);
    read("", "a,b,c\nx,y,1\nTotal,,1\n").assert_warned(&["line 3", "totals"]);
}

#[test]
fn quotes_keep_what_is_inside_them() {
    let outcome = read("", "a,b,c\r\n\" x \",\"say \"\"hi\"\"\r\n\r\nbye\",5\" \\ \x1b\r\n");
    assert_eq!(outcome.values(), [r#"{"a":" x ","b":"say \"hi\"\n\nbye","c":"5\" \\ \u001b"}"#]);
}

#[test]
fn whatever_a_csv_writer_writes_is_read_back() {
    let alphabet = ['a', 'é', ',', ';', '\t', '"', '\n', '\\', ' ', '#'];
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let delimiter = random.choice(*b",;\t").unwrap();
        let mut writer = ::csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        writer.write_record(["a", "b", "c"]).unwrap();
        let mut expected = Vec::new();
        for _ in 0..random.usize(1..6) {
            let [a, b, c] = [(); 3].map(|()| {
                let inside = (0..random.usize(..5)).map(|_| random.choice(alphabet).unwrap());
                format!("<{}>", String::from_iter(inside))
            });
            writer.write_record([&a, &b, &c]).unwrap();
            expected.push(serde_json::json!({"a": a, "b": b, "c": c}).to_string());
        }
        let outcome = read("", writer.into_inner().unwrap());
        assert_eq!(outcome.error, None, "seed {seed}");
        assert_eq!(outcome.values(), expected, "seed {seed}");
    }
}

#[test]
fn any_input_gives_json_or_an_error() {
    let pieces =
        ["a", "B", "1", "é", ",", ";", "\t", "\"", "\n", "\r", " ", ".", "# ", "sep=", "\u{feff}"];
    for seed in 0..5000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let text: String =
            (0..random.usize(..30)).map(|_| random.choice(pieces).unwrap()).collect();
        for value in read("", &text).bytes {
            assert!(serde_json::from_slice::<serde_json::Value>(&value).is_ok(), "{text:?}");
        }
    }
}

#[test]
fn a_malformed_row_stops_the_reading_on_its_line() {
    for (row, words) in [
        ("3\n5,6\n", "1 of the header's 2 cells"),
        ("3,4,5\n5,6\n", "\"5\" is in cell 3"),
        ("3,\"4\n5,6\n", "never closed"),
        ("3,\"4\"x\n5,6\n", "\"x\" follows the quote"),
    ] {
        read("", format!("a,b\n1,2\n\n{row}")).assert_stopped(4, 1, &[words]);
    }
    read("", "a,b\n1,2,3\n4,5,6\n").assert_stopped(2, 0, &["cell 3"]);
    read("", b"a,b\n\xc3\xa9,\"x\ny\n\xe9\"\n").assert_stopped(2, 0, &["encoding"]);
}

#[test]
fn rows_before_unreadable_text_are_delivered_even_if_the_layout_was_in_doubt() {
    read("", b"note\n\xc3\xa9\na; b\n\xe9\n").assert_stopped(4, 2, &["encoding"]);
}

#[test]
fn unreadable_text_is_blamed_rather_than_the_layout_that_it_hides() {
    let under_titles = b"Caf\xc3\xa9\nJanuary\nid,name\n1,\xe9\n";
    read("", under_titles).assert_stopped(1, 0, &["in line 4", "encoding"]);
    read("--key-field id", b"Caf\xc3\xa9\nid,\xe9\n").assert_stopped(1, 0, &["line 2", "encoding"]);
    read("--header-line 3", b"\xc3\xa9\n\xe9\n").assert_stopped(2, 0, &["encoding"]);
}

#[test]
fn a_quote_that_is_never_closed_meets_the_size_limit() {
    let lines = io::repeat(b'x').take(9 << 20).chain(&b"\n"[..]);
    let input = b"a,b\n1,2\n3,\"".chain(lines).chain(io::repeat(b'\n'));
    read_from("--format csv", input).assert_stopped(3, 1, &["16 MiB", "quote"]);
}

#[test]
fn names_that_begin_with_a_capital_are_put_in_lower_case_unless_asked() {
    let text = "Größe,userId\n1,2\n";
    assert_eq!(read("", text).values(), [r#"{"größe":1,"userId":2}"#]);
    read("", text).assert_warned(&["--keep-case"]);
    assert_eq!(read("--keep-case", text).values(), [r#"{"Größe":1,"userId":2}"#]);
    read("", "x,X\n1,2\n").assert_stopped(1, 0, &["two columns", "--keep-case"]);
}

#[test]
fn a_missing_column_is_an_error_and_an_empty_key_is_null() {
    read("--key-field nmae", CLEAN).assert_stopped(1, 0, &["did you mean \"name\"?"]);
    read("--time-field when", CLEAN).assert_stopped(1, 0, &["\"id\", \"at\""]);
    let outcome = read("--key-field price", CLEAN);
    assert_eq!(outcome.keys, [Some("12.50".into()), None]);
    outcome.assert_warned(&["line 3", "no key"]);
}
