//! Producing and reading over HTTP. Other people's clients try all of it in `tests/interop`.

mod bodies;
mod outages;
mod socket;
mod socket_input;
#[cfg(target_os = "linux")]
mod stuck_readers;

use serde_json::{Value, json};

use crate::cli::Shell;
use crate::harness::{Broker, Http, TINY_POOLS, assert_has, eventually};

const RECORDS: &str = "/v1/topics/t/records";

fn start(partitions: u32, settings: &[&str]) -> (Broker, Http) {
    let broker = Broker::start_with(&[&["http.listen=localhost:0"], settings].concat());
    broker.ok(&format!("topic create t -p {partitions}"));
    let http = Http::of(&broker).with("content-type", "application/json");
    (broker, http)
}

fn values(page: &Value) -> Vec<&str> {
    page["records"].as_array().unwrap().iter().map(|it| it["value"].as_str().unwrap()).collect()
}

#[test]
fn a_page_holds_what_the_command_line_prints_and_can_be_produced_again() {
    let (broker, http) = start(1, &[]);
    let records = r#"[{"key": 7, "value": {"a": 1.50}, "event_time": 5}, {"key": "", "value": null},
        {"key_base64": "/w==", "value": "\u0000é", "headers": [{"key": "h", "value": null}, {"key": "h", "value_base64": "/g=="}]}]"#;
    assert_eq!(http.post(RECORDS, records).json()["records"][2]["offset"], 2);
    let page = http.get(RECORDS).json();
    assert_eq!(page["records"], json!(broker.try_sh("consume t -e --json").json_lines()));
    assert_eq!(
        (&page["records"][0]["key"], &page["records"][0]["value"]),
        (&json!("7"), &json!(r#"{"a": 1.50}"#))
    );
    http.post(RECORDS, &page["records"]).json();
    let shown = |range| broker.try_sh(&format!("consume t -o {range} -f %k|%v|%h|%d")).stdout;
    assert_eq!(shown("0:3"), shown("3:6"));
}

#[test]
fn a_request_with_one_bad_record_stores_none_and_names_it() {
    let (broker, http) = start(2, &["limits.batch_bytes=1KiB"]);
    for (bad, status, words) in [
        (r#"{"valeu": 1}"#, 400, "record 1 cannot be used: unknown field `valeu`"),
        (r#"{"key": 1}"#, 400, "it has no `value`"),
        (r#"{"value_base64": "?"}"#, 400, "not base64"),
        ("[]", 400, "a record is an object"),
        (r#"{"value": 1, "partition": 2}"#, 404, "no partition 2"),
        ("{", 400, "not JSON"),
    ] {
        let message = http
            .post(RECORDS, format!(r#"[{{"value": 1, "partition": 0}}, {bad}]"#))
            .failure(status);
        assert!(message.contains(words), "{message}");
    }
    assert!(
        http.with("content-length", "2000")
            .post(RECORDS, "")
            .failure(413)
            .contains("limits.batch_bytes")
    );
    assert_eq!(broker.ok("consume t -e"), "");
}

#[test]
fn cursors_lead_through_every_record_once_whatever_the_limits() {
    let (broker, http) = start(5, &TINY_POOLS);
    let padding = "\u{1}".repeat(3000);
    for partition in [0, 1, 3, 4, 0, 3] {
        broker.put("t", (0..40).map(|_| json!({ "partition": partition, "value": padding })));
    }
    for limits in ["limit=1", "limit=7", "max_bytes=1", "limit=10000&max_bytes=16000000"] {
        let (mut next, mut page) = ([0; 5], http.get(&format!("{RECORDS}?{limits}")).json());
        loop {
            for record in page["records"].as_array().unwrap() {
                let next = &mut next[record["partition"].as_u64().unwrap() as usize];
                assert_eq!(record["offset"], std::mem::replace(next, *next + 1), "{limits}");
            }
            if page["at_end"] == true {
                break;
            }
            page = http
                .get(&format!("{RECORDS}?{limits}&cursor={}", page["cursor"].as_str().unwrap()))
                .json();
        }
        assert_eq!(next, [80, 40, 0, 80, 40], "{limits}");
    }
}

#[test]
fn a_long_poll_ends_with_a_record_even_in_a_new_partition() {
    let (broker, http) = start(1, &[]);
    let cursor = http.get(RECORDS).json()["cursor"].as_str().unwrap().to_owned();
    let poll =
        std::thread::spawn(move || http.get(&format!("{RECORDS}?wait=5m&cursor={cursor}")).json());
    broker.ok("topic alter t -p 2");
    broker.put_numbers("t", 1, 7..8);
    assert_eq!(values(&poll.join().unwrap()), ["7"]);
}

#[test]
fn a_group_goes_on_from_the_cursor_that_it_commits_and_is_told_what_it_missed() {
    let (broker, http) = start(1, &[]);
    broker.put_numbers("t", 0, 0..6);
    let page = http.get(&format!("{RECORDS}?group=a/b&limit=2")).json();
    http.post("/v1/groups/a%2Fb/bookmarks", json!({ "cursor": page["cursor"] })).json();
    assert_eq!(broker.committed("a/b"), [2]);
    broker.ok("topic trim t --before 4 --yes");
    let page = http.get(&format!("{RECORDS}?group=a/b")).json();
    assert_eq!(
        (values(&page), &page["missed"]),
        (vec!["4", "5"], &json!([{ "partition": 0, "from": 2, "to": 4 }]))
    );

    broker.ok("topic delete t --yes");
    broker.ok("topic create t");
    assert!(
        http.get(&format!("{RECORDS}?cursor={}", page["cursor"].as_str().unwrap()))
            .failure(404)
            .contains("made again")
    );
}

#[test]
fn events_resume_after_any_of_them_and_end_when_the_broker_stops() {
    let (mut broker, http) = start(2, &[]);
    (0..2).for_each(|partition| broker.put_numbers("t", partition, 0..3));
    let read = |http: &Http, count| {
        let mut stream = http.get("/v1/topics/t/events");
        let events: Vec<_> = (0..=count).map(|_| stream.event().unwrap()).collect();
        (stream, events)
    };
    let places = |events: &[(String, String, Value)]| {
        let mut all = Vec::from_iter(
            events.iter().map(|(.., it)| (it["partition"].as_u64(), it["offset"].as_u64())),
        );
        all.sort();
        all
    };
    let (mut stream, all) = read(&http, 6);
    for (index, (_, id, _)) in all.iter().enumerate() {
        let (_, rest) = read(&http.with("last-event-id", id), 6 - index);
        assert_eq!(places(&rest[1..]), places(&all[index + 1..]));
    }
    broker.terminate();
    assert_eq!(stream.event(), None);
    assert!(!broker.log().contains("still open"));
}

#[test]
fn what_a_route_would_ignore_is_refused() {
    let (broker, http) = start(1, &[]);
    assert_has(http.send("DELETE", "/v1/topics/t?dry_run=true", "").failure(400), "takes no query");
    assert_has(
        http.send("DELETE", "/v1/topics/t", r#"{"dry_run": true}"#).failure(400),
        "takes no body",
    );
    assert_has(
        http.post("/v1/topics/t/trim?dry_run=true", r#"{"before": "end"}"#).failure(400),
        "takes no query",
    );
    broker.ok("topic describe t");
}

#[test]
fn a_filter_picks_records_for_pages_and_events_and_moves_the_cursor_past_the_rest() {
    let (broker, http) = start(1, &[]);
    broker.put_numbers("t", 0, 0..10);
    let first = http.get(&format!("{RECORDS}?filter=value%254==1&limit=2")).json();
    let rest = http
        .get(&format!("{RECORDS}?filter=value%254==0&cursor={}", first["cursor"].as_str().unwrap()))
        .json();
    assert_eq!(
        (values(&first), values(&rest), &rest["at_end"]),
        (vec!["1", "5"], vec![], &json!(true))
    );
    assert_has(http.get(&format!("{RECORDS}?filter=vlaue==1")).failure(400), "character 1 ");

    let mut events = http.get("/v1/topics/t/events?filter=key=='7'");
    assert_eq!([events.event(), events.event()][1].as_ref().unwrap().2["value"], "7");
}

#[test]
fn a_key_is_looked_up_as_text_or_as_base64() {
    let (broker, http) = start(2, &[]);
    assert_has(http.get("/v1/topics/t/latest?key=k").failure(400), "not compacted");
    broker.ok("topic alter t -c cleanup.policy=compact --yes");
    http.post(RECORDS, json!([{ "key": "a/b", "value": "1" }, { "key": "a/b", "value": "2" }]))
        .json();
    for query in ["key=a/b", "key_base64=YS9i"] {
        assert_eq!(
            http.get(&format!("/v1/topics/t/latest?{query}")).json(),
            broker.json("get t a/b")
        );
    }
    assert_eq!(broker.ok("get t a/b"), "2\n");
    http.get("/v1/topics/t/latest?key=a").failure(404);
    http.get("/v1/topics/t/latest").failure(400);
}

#[test]
fn a_request_that_expects_another_user_is_not_carried_out() {
    let (_broker, http) = start(1, &[]);
    let login = json!({ "name": "ann", "password": "a long password", "admin": true });
    http.with("tidelog-expected-user", "").post("/v1/users", login).json();
    let expecting =
        |user| http.with_password("ann", "a long password").with("tidelog-expected-user", user);
    for other in ["bob", ""] {
        assert_has(
            expecting(other).send("DELETE", "/v1/topics/t", "").failure(401),
            "another user",
        );
    }
    expecting("%61nn").get("/v1/topics/t").json();
}

#[test]
fn an_event_time_leaves_out_earlier_records_on_every_page_except_for_a_group() {
    let (_broker, http) = start(1, &[]);
    let records = [9, 1, 6, 2, 7].map(|it| json!({ "value": it, "event_time": it * 1000 }));
    http.post(RECORDS, json!(records)).json();
    let from = format!("{RECORDS}?from=@1970-01-01T00:00:05Z");
    let first = http.get(&format!("{from}&limit=1")).json();
    let rest = http.get(&format!("{RECORDS}?cursor={}", first["cursor"].as_str().unwrap())).json();
    assert_eq!([values(&first), values(&rest)], [vec!["9"], vec!["6", "7"]]);
    assert_eq!(values(&http.get(&format!("{from}&group=g")).json()).len(), 5);
}

#[test]
fn a_copied_record_keeps_its_partition_only_among_as_many() {
    let (broker, http) = start(3, &[]);
    let keyed = json!(Vec::from_iter((0..30).map(|key| json!({ "key": key, "value": "v" }))));
    http.post(RECORDS, &keyed).json();
    http.post(RECORDS, json!([0, 1, 2].map(|it| json!({ "partition": it, "value": "v" })))).json();
    let read = http.get(RECORDS).json()["records"].take();
    let partitions = |records: &Value| {
        Vec::from_iter(records.as_array().unwrap().iter().map(|it| it["partition"].as_u64()))
    };
    let copy = |records: &Value, topic: &str| {
        partitions(&http.post(&format!("/v1/topics/{topic}/records"), records).json()["records"])
    };
    for (topic, count) in [("one", 1), ("three", 3), ("six", 6)] {
        broker.ok(&format!("topic create {topic} -p {count}"));
    }
    assert_eq!(copy(&read, "three"), partitions(&read));
    assert_eq!(copy(&read, "one"), [Some(0); 33]);
    let with_keys = read.as_array().unwrap().iter().filter(|it| !it["key"].is_null());
    let fresh = with_keys.clone().map(|it| json!({ "key": it["key"], "value": "v" })).collect();
    assert_eq!(copy(&with_keys.cloned().collect(), "six"), copy(&fresh, "six"));
}

#[test]
fn a_parameter_that_a_reader_would_ignore_is_refused() {
    let (_broker, http) = start(1, &[]);
    assert_has(http.get("/v1/topics/t/events?limit=5").failure(400), "`limit` is only for");
    assert_has(http.get("/v1/topics/t/socket?wait=1s").failure(400), "`wait` is only for");
    assert_has(http.get(&format!("{RECORDS}?read=false")).failure(400), "`read` is only for");
}

#[test]
fn a_seek_takes_a_position_or_offsets_but_not_both() {
    let (broker, http) = start(2, &[]);
    (0..2).for_each(|partition| broker.put_numbers("t", partition, 0..5));
    let seek = |body: Value| http.post("/v1/groups/g/seek", body);
    let [first, second] = [(0, 2), (1, 4)].map(|(p, o)| json!({ "partition": p, "offset": o }));
    seek(json!({ "topic": "t", "offsets": [first, second] })).json();
    for wrong in [
        json!({ "topic": "t" }),
        json!({ "topic": "t", "offsets": [first], "to": "end" }),
        json!({ "topic": "t", "offsets": [first], "partitions": [1] }),
        json!({ "topic": "t", "offsets": [first, first] }),
    ] {
        assert_has(seek(wrong).failure(400), "`offsets`");
    }
    assert_eq!(broker.committed("g"), [2, 4]);
}

#[test]
fn a_reader_is_told_once_of_tombstones_that_were_purged_before_it_read_them() {
    let (broker, http) = start(1, &[]);
    broker.ok("topic alter t -c cleanup.policy=compact -c delete.retention.ms=0 --yes");
    let put =
        |key, value: Option<&str>| http.post(RECORDS, json!({ "key": key, "value": value })).json();
    let after = |page: &Value| {
        http.get(&format!("{RECORDS}?limit=1&cursor={}", page["cursor"].as_str().unwrap())).json()
    };
    put("gone", Some("1"));
    let before = http.get(RECORDS).json();
    http.post("/v1/groups/g/bookmarks", json!({ "cursor": before["cursor"] })).json();
    for (key, value) in [("a", Some("2")), ("b", Some("3")), ("gone", None), ("c", Some("4"))] {
        put(key, value);
    }
    eventually("the tombstone is purged", || {
        http.post("/v1/topics/t/compact", "").json()["records_after"] == 3
    });

    let missed = json!([{ "partition": 0, "from": 1, "to": 4, "tombstones": true }]);
    let resumed = after(&before);
    assert_eq!((values(&resumed), &resumed["missed"]), (vec!["2"], &missed));
    assert_eq!(after(&resumed)["missed"], json!([]));
    assert_eq!(http.get(&format!("{RECORDS}?group=g")).json()["missed"], missed);
    let fresh = http.get(&format!("{RECORDS}?limit=1")).json();
    assert_eq!([&fresh["missed"], &after(&fresh)["missed"]], [&json!([]); 2]);
}

#[test]
fn no_answer_has_a_topics_settings_for_a_user_who_may_not_see_them() {
    let (_broker, http) = start(1, &[]);
    let password = "a long password";
    http.post("/v1/users", json!({ "name": "ann", "password": password, "admin": true })).json();
    let [admin, user] = ["ann", "bob"].map(|name| http.with_password(name, password));
    admin.post("/v1/users", json!({ "name": "bob", "password": password })).json();
    let rule = json!({ "user": "bob", "right": "alter", "resource": "topic", "pattern": "t" });
    admin.post("/v1/acls", rule).json();
    for (http, is_shown) in [(admin, true), (user, false)] {
        for topic in [
            http.get("/v1/topics").json()["topics"][0].take(),
            http.get("/v1/topics/t").json(),
            http.send("PATCH", "/v1/topics/t", r#"{"partitions": 2, "dry_run": true}"#).json(),
        ] {
            assert_eq!(!topic["settings"].as_object().unwrap().is_empty(), is_shown, "{topic}");
        }
    }
}
