use proptest::prelude::*;
use serde_json::json;
use tidelog_protocol::batch::Builder;

use super::*;

const FLIGHT: &str = r#" {"origin": "JFK", "delay": 75, "rate": 1.5, "gate": null, "id": 18446744073709551615,
    "crew": {"lead": "Zo\u00eb", "}": "]\"["}, "tags": ["a", 2, [3]], "due": "2013-01-05T10:00:00Z", "a-b": true} "#;

fn picks_value(filter: &str, value: Option<&[u8]>) -> bool {
    let (filter, mut builder) = (Filter::parse(filter).unwrap(), Builder::default());
    let headers = [("try", Some(&b"1"[..])), ("try", Some(b"12")), ("flag", None)];
    builder.push(Timestamp(1_357_380_000_000), Some(b"N14228"), value, headers.into_iter());
    let records = builder.into_batch().unpack(0).unwrap();
    filter.picks("flights", &records.iter().next().unwrap().unwrap(), Timestamp(1_357_383_600_000))
}

/// `None` if it is unknown.
fn truth(filter: &str, value: &str) -> Option<bool> {
    let [is, is_not] =
        [filter, &format!("!({filter})")].map(|it| picks_value(it, Some(value.as_bytes())));
    assert!(!(is && is_not), "{filter}");
    (is != is_not).then_some(is)
}

#[test]
fn every_part_of_a_record_can_be_asked_about() {
    for filter in [
        r#"value.origin == "JFK" && value.delay > 60"#,
        "value.origin in ['EWR', 'JFK',] && !(value.delay in [-1, 2.5])",
        "value.delay * value.rate == 112.5 && value.delay % 10 - 1 == 2 + 1 * 2 && -value.delay < -.5e1",
        "value.id == 18446744073709551615 && value.id != 18446744073709551614",
        r#"value.crew.lead == "Zoë" && value.crew["}"] == ']\"[' && value["a-b"]"#,
        "size(value.crew.lead) == 3 && value.tags.size() == 3 && size(value.crew) == 2",
        "value.tags[2][0] == 3 && 'a' in value.tags && 2.0 in value.tags && 'lead' in value.crew",
        "value.gate == null && null != value.delay && has(value.gate) && !has(value.crew.none.more)",
        r"key.startsWith('N1') && key.endsWith('28') && key.matches(r'^N\d+$') && key > 'M'",
        "topic == 'flights'",
        "!key.matches('^[a-z0-9]{1,128}$')",
        "text.contains('\\x4aFK') && value.origin != 7",
        "int(headers.try) == 12 && double(headers['try']) > 11.5 && int(value.rate) == 1",
        "'flag' in headers && headers.flag == null && !has(headers.other)",
        "event_time == timestamp('2013-01-05T11:00:00+01:00') && event_time == timestamp(value.due)",
        "append_time - event_time == duration('1h') && append_time == 1357383600000",
    ] {
        assert_eq!(truth(filter, FLIGHT), Some(true), "{filter}");
    }
}

#[test]
fn what_is_missing_or_null_or_not_json_is_unknown() {
    for filter in [
        "value.none == 1",
        "value.none != 1",
        "value.none == null",
        "value.gate != 1",
        "value.gate < 1",
        "value.gate in [1]",
        "value.origin > 1",
        "value.tags[3] == 1",
        "value.delay.more == 1",
        "value.delay % 0 == 1",
        "headers.other != 'x'",
        "value.origin",
        "value.none == 1 && true",
        "value.none == 1 || false",
    ] {
        assert_eq!(truth(filter, FLIGHT), None, "{filter}");
    }
    for text in ["", "landed", r#"{"delay": 75"#, r#"{"delay": 75} more"#, r#"{"delay": 75, oops}"#]
    {
        for filter in
            ["value.delay == 75", "has(value.delay)", "value == null", "value == 'landed'"]
        {
            assert_eq!(truth(filter, text), None, "{filter} of {text}");
        }
        assert_eq!(truth("value.delay == 75 || key != ''", text), Some(true));
        assert_eq!(truth("value.delay == 75 && key == ''", text), Some(false));
    }
    assert!(picks_value("value == null && text == null && !has(value.a)", None));
    assert!(!picks_value("value.a == 1", Some(b"{\"a\": 1, \"b\": \"\xff\"}")));
}

#[test]
fn a_pattern_is_matched_whatever_the_length_or_encoding_of_the_string() {
    let long = format!("{}needle", "a".repeat(1 << 17));
    assert_eq!(truth("text.matches('ne+dle$')", &long), Some(true));
    assert_eq!(truth("text.matches('thread')", &long), Some(false));
    assert!(picks_value("text.matches('^caf. ERROR')", Some(b"caf\xe9 ERROR")));
}

#[test]
fn a_byte_order_mark_does_not_hide_the_fields() {
    assert_eq!(truth("value.a == 1", "\u{feff}{\"a\": 1}"), Some(true));
}

/// Judges records with these values, and with the event times 0, 1 and so on. Returns which were
/// picked, and the paths that none had.
fn judge(filter: &Filter, values: &[&str]) -> (Vec<bool>, Option<Vec<String>>) {
    let (mut run, mut picked) = (FilterRun::new(filter, "t", Instant::now()), Vec::new());
    for (time, value) in (0..).zip(values) {
        let mut builder = Builder::default();
        builder.push(Timestamp(time), None, Some(value.as_bytes()), [("try", None)].into_iter());
        let records = builder.into_batch().unpack(0).unwrap();
        picked.extend(run.picks(&records.iter().next().unwrap().unwrap(), Timestamp(0)));
    }
    (picked, run.missing_paths())
}

#[test]
fn the_paths_that_no_record_had_are_named_once_each() {
    let filter = "false && value.a == null && value.b[1] > 0 && size(value.after.id) > value.after.id \
                  && has(headers.try) && headers['x-y'].matches('z') && value.b[2] in [1]";
    let filter = Filter::parse(filter).unwrap();
    let (_, missing) = judge(&filter, &[r#"{"a": null, "after": {}}"#, "no", r#"{"b": [1, 2]}"#]);
    assert_eq!(missing.unwrap(), ["value.after.id", r#"headers["x-y"]"#, "value.b[2]"]);
    assert_eq!(judge(&filter, &[]).1, None);
}

#[test]
fn an_earliest_event_time_holds_with_or_without_an_expression() {
    for (text, expected) in [("", [false, true, true]), ("value == 7", [false, true, false])] {
        let filter = Filter::parse(text).unwrap().not_before(Some(Timestamp(1)));
        assert!(!filter.picks_all());
        assert_eq!(judge(&filter, &["7", "7", "8"]).0, expected);
    }
}

#[test]
fn a_name_elsewhere_in_the_text_is_not_taken_for_the_field() {
    for text in [
        r#"{"x": {"b": {"a": 2}, "a": 1}}"#,
        r#"{"x": {"b": [{"a": 2}], "a" : 1}}"#,
        r#"{"x": {"b": "a", "a": 1}}"#,
        r#"{"x": {"\ud83d": "\ud83d", "a": 1}}"#,
        r#"{"x": {"b\"a": 2, "a": 1}}"#,
        r#"{"x": {"\u0061": 1, "a": 2}}"#,
    ] {
        assert_eq!(truth("value.x.a == 1", text), Some(true), "{text}");
    }
    assert_eq!(truth("has(value.x.a)", r#"{"x": {"b": 1}, "a": 1}"#), Some(false));
}

#[test]
fn a_mistake_is_told_with_its_place() {
    for (filter, place, words) in [
        ("value.origin = 'JFK'", 14, "is written =="),
        ("key == 'é' && delay > 60", 15, "written value.delay"),
        ("value.origin == JFK", 17, "a string \"JFK\""),
        ("value.delay >", 14, "(its end): a name"),
        ("(value.a == 1", 14, "a ) should"),
        ("value.a == 1 and value.b", 14, "an operator"),
        ("key == \"N1", 8, "no closing quote"),
        ("key == 7", 8, "a number or a time, where a string"),
        ("key in ['a', 7]", 14, "where a string"),
        ("event_time > '2013-01-05'", 14, "where a number or a time"),
        ("event_time > timestamp('soon')", 24, "no time"),
        ("append_time - event_time > 30m", 28, "duration("),
        ("1 < value.a < 3", 15, "where a condition"),
        ("key", 1, "where a condition"),
        ("key.id == 1", 1, "a part of `value`"),
        ("value.tags.exists(t, t > 1)", 12, "the methods are"),
        ("key.matches('(')", 13, "pattern cannot be used"),
        ("key.matches('(a{100}){100}')", 13, "size limit"),
        (&["key.matches('')"; 5].join("||"), 73, "at most 4 patterns"),
        (&"(".repeat(4000), 25, "nests at most"),
        (&"!".repeat(4000), 25, "nests at most"),
        (&format!("value{}", ".a".repeat(2000)), 406, "at most 200"),
    ] {
        let message = Filter::parse(filter).err().expect(filter).to_string();
        assert!(
            message.contains(&format!("character {place} ")) && message.contains(words),
            "{message}"
        );
    }
    assert!(Filter::parse(&" ".repeat(4097)).is_err() && Filter::parse(" ").unwrap().picks_all());
}

fn any_json() -> impl Strategy<Value = serde_json::Value> {
    let text = || "[ab]|[a\"\\\\{\\]é,: ]{0,30}";
    let leaf = prop_oneof![
        Just(json!(null)),
        any::<bool>().prop_map(Into::into),
        any::<i64>().prop_map(Into::into),
        text().prop_map(Into::into)
    ];
    leaf.prop_recursive(3, 20, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Into::into),
            prop::collection::vec((text(), inner), 0..4).prop_map(serde_json::Value::from_iter),
        ]
    })
}

/// A condition for each part of `json` that holds only if that part is found.
fn facts(path: &str, json: &serde_json::Value) -> Vec<String> {
    let parts: Vec<_> = match json {
        serde_json::Value::Array(all) => {
            all.iter().enumerate().map(|(at, it)| (json!(at), it)).collect()
        }
        serde_json::Value::Object(all) => all.iter().map(|(name, it)| (json!(name), it)).collect(),
        leaf => return vec![format!("{path} == {leaf}")],
    };
    let inner = parts.iter().flat_map(|(at, it)| facts(&format!("{path}[{at}]"), it));
    inner.chain([format!("size({path}) == {}", parts.len())]).collect()
}

fn any_condition() -> impl Strategy<Value = String> {
    let number = "(value\\.(a|b|none)|[0-3]|size\\(value\\.s\\))( [-+*%] (value\\.a|[0-3])){0,2}";
    let leaf = prop_oneof![
        (number, "[<>]=?|[=!]=", number).prop_map(|(a, sign, b)| format!("{a} {sign} {b}")),
        "value\\.(s|none)(\\.(startsWith|endsWith|contains)\\('[xy]{0,2}'\\)| (<|==) '[xy]{0,2}'| in \\['x', 'xy'\\])",
        "has\\(value\\.(a|none)\\)",
    ];
    leaf.prop_recursive(3, 12, 2, |inner| {
        prop_oneof![
            inner.clone().prop_map(|it| format!("!({it})")),
            (inner.clone(), "&&|\\|\\|", inner).prop_map(|(a, sign, b)| format!("{a} {sign} {b}")),
        ]
    })
}

proptest! {
    #[test]
    fn every_part_of_any_json_is_found(json in any_json(), is_pretty: bool) {
        let text = if is_pretty { format!("{json:#}") } else { json.to_string() };
        for fact in facts("value", &json) {
            prop_assert_eq!(truth(&fact, &text), Some(true), "{}", fact);
        }
    }

    #[test]
    fn it_agrees_with_cel(filter in any_condition(), a in -3..4_i64, b in -3..4_i64, s in "[xy]{0,3}") {
        let (value, mut context) = (json!({ "a": a, "b": b, "s": s }), cel::Context::default());
        let fields = [("a", a.into()), ("b", b.into()), ("s", cel::Value::from(s))];
        context.add_variable_from_value("value", std::collections::HashMap::from(fields));
        let expected = cel::Program::compile(&filter).unwrap().execute(&context).ok();
        prop_assert_eq!(truth(&filter, &value.to_string()).map(cel::Value::Bool), expected);
    }

    #[test]
    fn nothing_panics(
        filter in "(value|headers|key|has|size|in|r|e|é|[-+*%!.,'\"\\\\()\\[\\] 01]|==|&&){0,12}",
        value in "[\\[\\]{}\"\\\\:,a1 ]{0,16}",
    ) {
        if Filter::parse(&filter).is_ok() {
            picks_value(&filter, Some(value.as_bytes()));
        }
        let is_picked = picks_value("size(value) >= 0 || value.a[0] == 1 || 1 in value", Some(value.as_bytes()));
        prop_assert!(!is_picked || serde_json::from_str::<serde_json::Value>(&value).is_ok());
    }
}
