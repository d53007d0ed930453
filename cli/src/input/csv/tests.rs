use std::io::{self, Read};

use crate::input::testing::{self, Outcome, read_from, read_live};

const CLEAN: &str = "\
id,at,name,price
007,2013-01-05T10:00:00Z,\"Li, Bo\",12.50
8,2013-01-05T11:00:00Z,Zoë,
";
const OBJECTS: [&str; 2] = [
    r#"{"id":"007","at":"2013-01-05T10:00:00Z","name":"Li, Bo","price":12.50}"#,
    r#"{"id":"8","at":"2013-01-05T11:00:00Z","name":"Zoë","price":null}"#,
];

fn read(flags: &str, text: impl AsRef<[u8]>) -> Outcome {
    testing::read(&format!("--format csv {flags}"), text)
}

/// A pipe stops after `records`, and a file before any.
#[track_caller]
fn assert_refused(flags: &str, text: impl AsRef<[u8]>, line: u64, records: usize, words: &[&str]) {
    testing::assert_refused(&format!("--format csv {flags}"), text, line, records, words);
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
        format!("Prices, January 2013\n\n{}", delimited(";")),
        format!("\"Best\" prices\n{CLEAN}"),
        format!("# Exported: 2013-01-06\n# Source: shop\n# Rows: 2\n{CLEAN}"),
        format!(" id , at,\"name\" ,price\n{rows}"),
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
    assert_eq!(counts(&["a,b\n", "1,w\n", "3,\"x\n", "y\"\n"]), [0, 1, 1, 2]);
    assert_eq!(counts(&["a;b\r", "x;y\r"]), [0, 1]);
    assert_eq!(counts(&["name\n", "Bo\n", "Al\n"]), [0, 1, 2]);
    assert_eq!(counts(&["Title\n", "a,b\n", "1,2\n"]), [0, 0, 1]);
    assert_eq!(counts(&["a,b\n", "x,\n", ",y\n"]), [0, 1, 2]);
}

#[test]
fn a_skipped_title_is_announced_and_lines_keep_their_numbers() {
    let outcome = read("", "Sales\n\nname,sum\n\"B\no\",5\nAl,6\n");
    outcome.assert_warned(&["line 1", "\"Sales\"", "line 3", "--header-line"]);
    assert_eq!(outcome.lines, [4, 6]);
    assert_eq!(read("", format!("Exported:,today\nSource:,shop\n\n{CLEAN}")).values(), OBJECTS);
}

#[test]
fn a_table_with_little_to_go_by_keeps_its_first_line_as_the_header() {
    for (text, first) in [
        ("note\nhello\na; b\nworld\n", r#"{"note":"hello"}"#),
        ("name\n\"Li, Bo\"\nname\n", r#"{"name":"Li, Bo"}"#),
        ("name,\nBo,\nAl,\n", r#"{"name":"Bo"}"#),
        ("name,age\nBo,n/a\nAl,5\n", r#"{"name":"Bo","age":null}"#),
        (",name\nx,Bo\ny,Al\n", r#"{"column_1":"x","name":"Bo"}"#),
        ("# of items\n3\n4\n", r##"{"# of items":3}"##),
        ("price\n\"1,5\"\n", r#"{"price":1.5}"#),
        ("id,tags\n1,a;b;c\n2,d;e;f\n", r#"{"id":1,"tags":"a;b;c"}"#),
        ("land,2020,2021\nChad,1,2\n", r#"{"land":"Chad","2020":1,"2021":2}"#),
        (",name\n0,Bo\n", r#"{"column_1":0,"name":"Bo"}"#),
        ("# id,userId\n1,2\n", r##"{"# id":1,"userId":2}"##),
        ("id,name,\n1,Bo,x\n", r#"{"id":1,"name":"Bo","column_3":"x"}"#),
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
        ("\nBo,5\nAl,6\n", 2, "--header-line", "2", r#"{"Bo":"Al","5":6}"#),
        ("Bo,5\nAl,6\n", 1, "--columns", "name,n", r#"{"name":"Bo","n":5}"#),
        ("Bo,1990\nAl,1985\n", 1, "--columns", "name,n", r#"{"name":"Bo","n":1990}"#),
        ("size,10,20\nS,1,2\n", 1, "--header-line", "1", r#"{"size":"S","10":1,"20":2}"#),
        ("Sales, May\n\nname,n\nBo,5\n", 1, "--header-line", "3", r#"{"name":"Bo","n":5}"#),
        ("Order,,\nid,a,b\nx,y,z\n", 1, "--header-line", "2", r#"{"id":"x","a":"y","b":"z"}"#),
        (
            "Staff\n\nname;city\nBo;Rome\n",
            1,
            "--header-line",
            "3",
            r#"{"name":"Bo","city":"Rome"}"#,
        ),
        ("a\tb\nx\t1.234\n", 2, "--decimal", "point", r#"{"a":"x","b":1.234}"#),
        ("a,b\nx,\"1,234\"\n", 2, "--decimal", "point", r#"{"a":"x","b":1234}"#),
        ("a;b\n1,234;0,5\n", 2, "--text", "a", r#"{"a":"1,234","b":0.5}"#),
        ("a,b;c\nx,y;z\n", 1, "--delimiter", ";", r#"{"a,b":"x,y","c":"z"}"#),
        ("price\n1,5\n2,5\n", 2, "--delimiter", ";", r#"{"price":1.5}"#),
        ("a;b\nx;1.234\n", 2, "--decimal", "comma", r#"{"a":"x","b":1234}"#),
        ("a;b\nx;1,234\n", 2, "--decimal", "comma", r#"{"a":"x","b":1.234}"#),
    ] {
        assert_refused("", text, line, 0, &[flag]);
        assert_eq!(read(&format!("{flag} {value}"), text).values()[0], first);
    }
    read("--header-line 9", CLEAN).assert_stopped(4, 0, &["--header-line"]);
}

#[test]
fn a_line_is_not_dropped_as_a_title_on_a_guess() {
    for delimiter in [';', '\t', '|'] {
        let outcome = read("", format!("name\nLee{delimiter} Ann\nRay{delimiter} Bo\n"));
        let names = [format!("Lee{delimiter} Ann"), format!("Ray{delimiter} Bo")];
        assert_eq!(outcome.values(), names.map(|it| serde_json::json!({"name": it}).to_string()));
        outcome.assert_warned(&["one column", "--header-line"]);
    }
    assert_refused("", "name\nLee, Ann\nRay, Bo\n", 2, 0, &["put quotes around"]);
    assert_refused("", "name\nLee; Ann\nRay; 3\n", 1, 0, &["--header-line"]);
    assert_eq!(read("", "Stock\nname;n\nx;1\ny;2\nz;3\n").lines, [3, 4, 5]);
    assert_eq!(read("", "a,b\nA,B\n").values(), [r#"{"a":"A","b":"B"}"#]);
}

#[test]
fn a_name_that_a_flag_asks_for_shows_the_header() {
    for title in ["Prices, January 2013", "Order,,Item,"] {
        let text = format!("{title}\n{CLEAN}");
        assert_refused("", &text, 1, 0, &["--header-line"]);
        assert_eq!(read("--key-field id", text).values(), OBJECTS);
    }
}

#[test]
fn numbered_columns_are_a_header() {
    let outcome = read("", "team,0,1,2,3\nred,5,6,7,8\n");
    assert_eq!(outcome.values(), [r#"{"team":"red","0":5,"1":6,"2":7,"3":8}"#]);
    outcome.assert_warned(&["line 1", "--columns"]);
}

#[test]
fn columns_names_a_file_without_a_header_or_renames_one() {
    let objects = [r#"{"n":"Li, Bo","v":"x"}"#, r#"{"n":"Al, Jo","v":"y"}"#];
    assert_eq!(read("--columns n,v", "\"Li, Bo\",x\n\"Al, Jo\",y\n").values(), objects);
    assert_eq!(
        read("--columns n,v --header-line 1", "a;b\nLi, Bo;x\nAl, Jo;y\n").values()[1],
        objects[1]
    );
    assert_eq!(read("--columns n", "a;b\n").values(), [r#"{"n":"a;b"}"#]);
    assert_eq!(read("--columns n,v --key-field V", "1,2\n").keys, [Some("2".into())]);
    assert_refused("--columns n,v", "1,2,3\n", 1, 0, &["cell 3", "--columns"]);
}

#[test]
fn numbers_keep_their_digits_and_one_code_makes_a_column_text() {
    let numbers = ["0", "-0.50", "1E+5", "12345678901234567890123", "0.1000000000000000055"];
    let codes = ["007", "-01", "+5", ".5", "5.", "1e", "12E345", "true", "1.2.3", "10.100.200.250"];
    for delimiter in [',', ';'] {
        assert_eq!(cells("", delimiter, &numbers), numbers);
        for code in codes {
            let text = ["\"1\"".to_owned(), format!("\"{code}\""), "\"NA\"".to_owned()];
            assert_eq!(cells("", delimiter, &["1", code, "NA"]), text);
        }
    }
}

#[test]
fn missing_marks_are_null_only_among_numbers_and_booleans() {
    assert_eq!(
        cells("", ',', &["NA", "1", "n/a", "NaN", "NULL", ""]),
        ["null", "1", "null", "null", "null", "null"]
    );
    assert_eq!(
        cells("", ',', &["TRUE", "N/A", "false", "True"]),
        ["true", "null", "false", "true"]
    );
    assert_eq!(cells("", ',', &["NA", "ZA"]), ["\"NA\"", "\"ZA\""]);
    assert_eq!(cells("", ',', &["NA"]), ["\"NA\""]);
    assert_eq!(read("--key-field a", "a\n1\nNA\n").keys, [Some("1".into()), None]);
    assert_eq!(read("--key-field a", "a\nnull\nx\n").keys, [Some("null".into()), Some("x".into())]);
}

#[test]
fn text_forces_a_column_to_stay_as_written() {
    let text = "Zip,On,n\n90210,TRUE,1\nNA,,2\n";
    let objects = [r#"{"Zip":"90210","On":"TRUE","n":1}"#, r#"{"Zip":"NA","On":null,"n":2}"#];
    assert_eq!(read("--text zip --text On", text).values(), objects);
    assert_eq!(read("--text Zip,On", text).values(), objects);
    assert_refused("--text Zipp", text, 1, 0, &["did you mean \"Zip\"?"]);
}

#[test]
fn a_typeset_minus_and_full_width_digits_are_numbers() {
    let typed = ["−1", "−0.50", "１５４５", "－３９．０２", "-７"];
    for delimiter in [',', ';'] {
        assert_eq!(cells("", delimiter, &typed), ["-1", "-0.50", "1545", "-39.02", "-7"]);
        assert_eq!(cells("", delimiter, &["００７"]), ["\"００７\""]);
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
fn each_column_shows_its_own_decimal_mark_in_any_row() {
    let comma = ["1.234", "1,234", "1\u{a0}234", "-12,50", "1.234.567,8", "1 234,5", "1,5E-07"];
    let plain = ["1234", "1.234", "1234", "-12.50", "1234567.8", "1234.5", "1.5E-07"];
    for delimiter in [',', ';', '\t'] {
        assert_eq!(cells("", delimiter, &comma), plain);
        assert_eq!(cells("", delimiter, &["1.234", "1,234", "0.125"]), ["1.234", "1234", "0.125"]);
        assert_eq!(cells("", delimiter, &["1.5", "2,5"]), ["\"1.5\"", "\"2,5\""]);
    }
    let outcome = read("", "a;b\n1.234;1.234\n0.5;0,5\n");
    assert_eq!(outcome.values(), [r#"{"a":1.234,"b":1234}"#, r#"{"a":0.5,"b":0.5}"#]);
    assert_refused("", "a;b\n1;0,5\n1,234;1\n", 3, 0, &["\"1,234\"", "\"a\"", "--decimal"]);
}

#[test]
fn between_commas_a_point_is_a_decimal_point_and_a_decimal_comma_is_pointed_out() {
    assert_eq!(cells("", ',', &["1.234"]), ["1.234"]);
    assert_eq!(cells("--decimal comma", ',', &["1.234"]), ["1234"]);
    assert_eq!(cells("--decimal point", ',', &["1,2"]), ["\"1,2\""]);
    read("", "a,b\nx,\"1,2\"\n").assert_warned(&["line 2", "\"1,2\"", "--text \"b\""]);
}

#[test]
fn a_file_is_judged_by_all_its_rows_and_a_pipe_by_its_first() {
    for (first, last, flag) in
        [("1", "02134", "--text"), ("true", "1", "--text"), ("0.5", "0,5", "--decimal")]
    {
        let text = |rows| format!("a;b\n{}x;{last}\n", format!("x;{first}\n").repeat(rows));
        let as_text = format!(r#"{{"a":"x","b":"{first}"}}"#);
        assert_eq!(read("", text(5000)).values()[0], as_text);
        assert_eq!(read_from("--format csv", text(999).as_bytes()).values()[0], as_text);
        let piped = read_from("--format csv", text(1000).as_bytes());
        piped.assert_stopped(1002, 1000, &[last, "column \"b\"", flag]);
        assert_eq!(read_from("--format csv --text b", text(1000).as_bytes()).values()[0], as_text);
    }
}

#[test]
fn a_later_row_of_a_pipe_settles_what_the_first_left_open() {
    let rows = ["a;b;c\n1;;\n", "1,5;TRUE;x\n", "1.234;NA;5\n"];
    let objects = [
        r#"{"a":1,"b":null,"c":null}"#,
        r#"{"a":1.5,"b":true,"c":"x"}"#,
        r#"{"a":1234,"b":null,"c":"5"}"#,
    ];
    assert_eq!(read_live("--format csv", &rows).0.values(), objects);
    read_live("--format csv", &[rows[0], rows[2]]).0.assert_stopped(3, 1, &["--decimal"]);
}

#[test]
fn text_among_numbers_and_a_row_of_totals_are_pointed_out() {
    read("", "a,b\nx,1\ny,n/a\nz,-\n").assert_warned(&["line 4", "\"-\"", "\"b\" text"]);
    read("", "a,b\n,kg\ny,1\n").assert_warned(&["line 2", "\"kg\""]);
    read("", "a,b,c\nx,y,1\nTotal,,1\n").assert_warned(&["line 3", "totals"]);
}

#[test]
fn quotes_keep_exactly_what_is_inside_them() {
    let text = "\" a\",b,c\r\n\" x \",\"say \"\"hi\"\"\r\n\rbye\n\",5\" \\ \x1b\r\n\"\",\" \",\r\n";
    let objects = [
        r#"{" a":" x ","b":"say \"hi\"\r\n\rbye\n","c":"5\" \\ \u001b"}"#,
        r#"{" a":"","b":" ","c":null}"#,
    ];
    let bytes: Vec<_> = text.as_bytes().chunks(1).collect();
    for outcome in [read("", text), read_live("--format csv", &bytes).0] {
        assert_eq!(outcome.values(), objects);
        assert_eq!(outcome.lines, [2, 6]);
    }
}

#[test]
fn a_row_of_quoted_empty_cells_is_a_record() {
    assert_eq!(read("", "a\n1\n\"\"\n3\n").values(), [r#"{"a":1}"#, r#"{"a":null}"#, r#"{"a":3}"#]);
    assert_eq!(read("", "a\n\" \"\n\n\"\"\n").values(), [r#"{"a":" "}"#, r#"{"a":""}"#]);
    assert_eq!(read("", "a,b\n\"\",\"\"\n1,x\n").values()[0], r#"{"a":null,"b":""}"#);
}

#[test]
fn a_zero_byte_in_a_row_is_text() {
    let outcome = read("", format!("a,b,c\n\0,2,3\n{}", "1,2,3\n".repeat(200)));
    assert_eq!(outcome.values().len(), 201);
    assert_eq!(outcome.values()[0], r#"{"a":"\u0000","b":2,"c":3}"#);
}

#[test]
fn whatever_a_csv_writer_writes_is_read_back() {
    let alphabet = ['a', 'é', ',', ';', '\t', '"', '\n', '\r', '\\', ' ', '#'];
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
        assert_refused("", format!("a,b\n1,2\n\n{row}"), 4, 1, &[words]);
    }
    read("", "a,b\n1,2,3\n4,5,6\n").assert_stopped(2, 0, &["cell 3"]);
    read("", b"a,b\n\xc3\xa9,\"x\ny\n\xe9\"\n").assert_stopped(4, 0, &["encoding"]);
    assert_refused("", b"a,b\n1,w\n2,\"x\ny\n\xe9\"\n", 3, 1, &["in line 5", "encoding"]);
}

#[test]
fn rows_of_a_pipe_before_unreadable_text_are_delivered() {
    assert_refused("", b"note\n\xc3\xa9\na; b\nc\n\xe9\n", 5, 3, &["encoding"]);
}

#[test]
fn unreadable_text_is_blamed_rather_than_the_layout_that_it_hides() {
    let under_titles = b"Caf\xc3\xa9\nJanuary\nid,name\n1,\xe9\n";
    read("", under_titles).assert_stopped(4, 0, &["encoding"]);
    read("--key-field id", b"Caf\xc3\xa9\nid,\xe9\n").assert_stopped(2, 0, &["encoding"]);
    read("--header-line 3", b"\xc3\xa9\n\xe9\n").assert_stopped(2, 0, &["encoding"]);
}

#[test]
fn a_quote_that_is_never_closed_meets_the_size_limit() {
    let lines = io::repeat(b'x').take(9 << 20).chain(&b"\n"[..]);
    let input = b"a,b\n1,2\n3,\"".chain(lines).chain(io::repeat(b'\n'));
    read_from("--format csv", input).assert_stopped(3, 1, &["16 MiB", "quote"]);
}

#[test]
fn names_are_kept_as_written_and_a_repeat_gets_a_suffix() {
    assert_eq!(
        read("", "Größe,First Name,x,X\n1,2,3,4\n").values(),
        [r#"{"Größe":1,"First Name":2,"x":3,"X":4}"#]
    );
    assert_eq!(read("--key-field X", "x,X\n1,2\n").keys, [Some("2".into())]);
    let object = r#"{"a":1,"a_3":2,"a_2":3,"a_4":4,"column_5_2":5,"column_5":6}"#;
    assert_eq!(read("", "a,a,a_2,a,,column_5\n1,2,3,4,5,6\n").values(), [object]);
}

#[test]
fn a_missing_column_is_an_error_and_an_empty_key_is_null() {
    read("--key-field nmae", CLEAN).assert_stopped(1, 0, &["did you mean \"name\"?"]);
    read("--time-field when", CLEAN).assert_stopped(1, 0, &["\"id\", \"at\""]);
    let outcome = read("--key-field price", CLEAN);
    assert_eq!(outcome.keys, [Some("12.50".into()), None]);
    outcome.assert_warned(&["line 3", "no key"]);
}
