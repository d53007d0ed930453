//! A file keeps what people wrote in it, or is refused whole.

use serde_json::json;

use super::{Topic, assert_says};
use crate::harness::Broker;

#[test]
fn names_stay_as_written_and_a_column_has_one_type() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    let input = "CustomerID,First Name,Zip,Active\n1,Ann,02134,true\n2,Bob,90210,false\n";
    let output = topic.produce_file("in.csv", "--key-field customerid", input);
    assert_eq!(output.stderr, "stored 2 records in topic \"t\"\n");
    topic.produce_piped("--format csv", input).success();
    let ann = r#"{"CustomerID":1,"First Name":"Ann","Zip":"02134","Active":true}"#;
    let bob = r#"{"CustomerID":2,"First Name":"Bob","Zip":"90210","Active":false}"#;
    assert_eq!(topic.column("value"), json!([ann, bob, ann, bob]));
    assert_eq!(topic.column("key"), json!(["1", "2", null, null]));
}

#[test]
fn a_date_far_down_a_file_settles_the_order_of_those_above() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    let unsettled = format!("at\n{}", "01/05/2013\n".repeat(2000));
    let message = topic.produce_file("in.csv", "--time-field at", &unsettled).failure(1);
    assert_says(&message, &["line 2: ", "\"at\"", "--date-order", "stored 0 records"]);

    topic.produce_file("in.csv", "--time-field at", unsettled + "01/25/2013\n").success();
    topic.produce("--format csv --time-field at --date-order dmy", "at\n01/05/2013\n").success();
    let [january_5, january_25, may_1] =
        [1_357_344_000_000_i64, 1_359_072_000_000, 1_367_366_400_000];
    let times = [vec![january_5; 2000], vec![january_25, may_1]].concat();
    assert_eq!(topic.column("event_time"), json!(times));
}

#[test]
fn a_legacy_encoding_is_refused_until_it_is_named() {
    let broker = Broker::start();
    let topic = Topic::create(&broker, "t", "-p 1");
    let input = b"city,name\nPozna\xf1,Micha\xb3\n";
    let message = topic.produce_file("in.csv", "", input).failure(1);
    assert_says(&message, &["in.csv, line 2: ", "--encoding", "stored 0 records"]);
    topic.produce_file("in.csv", "--encoding windows-1250", input).success();
    assert_eq!(topic.column("value"), json!([r#"{"city":"Poznań","name":"Michał"}"#]));
}

#[test]
fn no_row_is_lost() {
    let broker = Broker::start();
    let with_zero = format!("a,b,c\n\0,2,3\n{}", "1,2,3\n".repeat(200));
    for (name, flags, input, count, first) in [
        ("zero", "", &*with_zero, 201, r#"{"a":"\u0000","b":2,"c":3}"#),
        ("quotes", "", "a\n1\n\"\"\n3\n", 3, r#"{"a":1}"#),
        ("one-column", "", "name\nLee; Ann\nRay; Bo\n", 2, r#"{"name":"Lee; Ann"}"#),
        ("numbered", "", "team,0,1,2,3\nx,5,6,7,8\n", 1, r#"{"team":"x","0":5,"1":6,"2":7,"3":8}"#),
        ("repeat", "", "a,a\n1,2\n", 1, r#"{"a":1,"a_2":2}"#),
        ("headless", "--columns name,age", "Bo,5\nAl,6\n", 2, r#"{"name":"Bo","age":5}"#),
    ] {
        let topic = Topic::create(&broker, name, "-p 1");
        topic.produce_file("in.csv", flags, input).success();
        let records = topic.records();
        assert_eq!((records.len(), &records[0]["value"]), (count, &json!(first)), "{name}");
    }
}

#[test]
fn a_json_file_of_one_array_has_a_record_for_each_element() {
    let broker = Broker::start();
    let elements = [json!({"id": "a", "n": 1}), json!({"id": "b", "n": [2, 3]})];
    let (array, values) = (json!(elements), elements.map(|it| it.to_string()));
    for (name, input) in [
        ("one-line", array.to_string()),
        ("indented", format!("{array:#}")),
        ("lines", values.join("\n")),
    ] {
        let topic = Topic::create(&broker, name, "-p 1");
        topic.produce_file("in.json", "--key-field id", input).success();
        assert_eq!(topic.column("value"), json!(values), "{name}");
        assert_eq!(topic.column("key"), json!(["a", "b"]), "{name}");
    }
}
