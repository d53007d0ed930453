//! Reading a topic that has a partition out of service.

use std::fs;

use super::socket::Socket;
use super::*;

/// Topic `t` has `a` in partition 0, `damaged` and `b` in partition 1, and `c` in partition 2.
/// Nothing has read partition 1 since it was damaged.
fn with_damage() -> (Broker, Http) {
    let (mut broker, http) = start(3, &[]);
    for (partition, value) in [(0, "a"), (1, "damaged"), (1, "b"), (2, "c")] {
        http.post(RECORDS, json!({ "partition": partition, "value": value })).json();
    }
    broker.terminate();
    let log = &broker.json("log inspect t -p 1 --data-dir data")[0];
    let [folder, file] =
        [&log["folder"], &log["segments"][0]["file"]].map(|it| it.as_str().unwrap());
    let path = broker.data_dir().join("logs").join(folder).join(file);
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(7).position(|it| it == b"damaged").unwrap();
    bytes[at] ^= 1;
    fs::write(&path, bytes).unwrap();
    broker.restart();
    let http = Http::of(&broker).with("content-type", "application/json");
    (broker, http)
}

#[track_caller]
fn assert_names_partition_1(outages: &Value) {
    assert_eq!(outages.as_array().unwrap().len(), 1, "{outages}");
    assert_eq!(outages[0]["partition"], 1);
    assert_has(outages[0]["error"]["message"].as_str().unwrap(), "partition 1");
}

#[test]
fn pages_events_and_sockets_serve_the_other_partitions_and_name_the_missing_one() {
    let (_broker, http) = with_damage();
    // The first read finds the damage, and the later ones begin with it known.
    for page in [
        http.get(RECORDS).json(),
        http.get(RECORDS).json(),
        Socket::open(&http, "/v1/topics/t/socket").receive(),
    ] {
        assert_eq!((values(&page), &page["at_end"]), (vec!["a", "c"], &json!(true)));
        assert_names_partition_1(&page["outages"]);
    }
    assert_has(http.get(&format!("{RECORDS}?partition=1")).failure(500), "partition 1");

    let mut stream = http.get("/v1/topics/t/events");
    let [position, outages, a, c] = [(); 4].map(|()| stream.event().unwrap());
    assert_eq!([position.0, outages.0], ["position", "outages"]);
    assert_names_partition_1(&outages.2);
    http.post(RECORDS, json!({ "partition": 2, "value": "d" })).json();
    assert_eq!(
        [&a.2["value"], &c.2["value"], &stream.event().unwrap().2["value"]],
        ["a", "c", "d"]
    );
}

#[test]
fn a_stream_that_finds_the_damage_names_it_and_goes_on() {
    let (_broker, http) = with_damage();
    let mut stream = http.get("/v1/topics/t/events");
    let events = [(); 4].map(|()| stream.event().unwrap());
    let data_of = |name| events.iter().filter(move |it| it.0 == name).map(|it| &it.2);
    assert_eq!(Vec::from_iter(data_of("").map(|it| &it["value"])), ["a", "c"]);
    assert_names_partition_1(data_of("outages").next().unwrap());
}

#[test]
fn a_cursor_from_an_outage_begins_where_it_was_asked_to_once_the_partition_is_back() {
    let (mut broker, http) = with_damage();
    let cursors = ["start", "end", "-1"].map(|from| {
        let page = http.get(&format!("{RECORDS}?from={from}")).json();
        page["cursor"].as_str().unwrap().to_owned()
    });
    http.post("/v1/groups/g/bookmarks", json!({ "cursor": cursors[1] })).json();
    let bookmarks = http.get("/v1/groups/g/bookmarks").json()["bookmarks"].take();
    let partitions = bookmarks.as_array().unwrap().iter().map(|it| &it["partition"]);
    assert_eq!(Vec::from_iter(partitions), [0, 2]);

    broker.terminate();
    broker.ok("log repair --data-dir data");
    broker.restart();
    broker.put("t", [json!({ "partition": 1, "value": "new" })]);
    for (cursor, expected) in cursors.iter().zip([&["b", "new"][..], &["new"], &["b", "new"]]) {
        let page = Http::of(&broker).get(&format!("{RECORDS}?cursor={cursor}")).json();
        assert_eq!((values(&page), &page["outages"]), (expected.to_vec(), &json!([])));
    }
}

#[test]
fn a_lag_that_is_unknown_is_not_given_as_0() {
    let (_broker, http) = with_damage();
    let cursor = http.get(RECORDS).json()["cursor"].take();
    let bookmark = |partition| json!({ "topic": "t", "partition": partition, "offset": 1 });
    http.post("/v1/groups/g/bookmarks", json!({ "bookmarks": [bookmark(0), bookmark(2)] })).json();
    http.post("/v1/groups/g/bookmarks", json!({ "cursor": cursor })).json();

    let offsets = http.get("/v1/groups/g").json()["offsets"].take();
    assert_eq!([&offsets[0]["lag"], &offsets[1]["lag"]], [&json!(0), &Value::Null]);
    assert_eq!(http.get("/v1/groups?lag=true").json()["groups"][0]["lag"], Value::Null);
    assert_eq!(http.get("/v1/status").json()["groups_with_unknown_lag"], 1);
    assert!(!http.get("/metrics").text().contains("group_lag_records{"));
}
