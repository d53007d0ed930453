//! A change of rights or quotas reaches the streams that are open.

use std::time::{Duration, Instant};

use super::*;

fn stocked() -> Broker {
    let broker = locked(&[]);
    for line in [
        "topic create t",
        "acl grant ann read --topic t",
        "acl grant ann write --topic t",
        "acl grant ann read --group g",
    ] {
        broker.ok(line);
    }
    broker.sh("produce t").stdin("first\n").run().success();
    broker
}

#[test]
fn readers_stop_at_once_whatever_they_lose() {
    for (change, words) in [
        ("acl revoke ann read --topic t", "lacks the right `read`"),
        ("user delete ann", "its user has been deleted"),
        ("user passwd ann --password-stdin", "password"),
    ] {
        let broker = stocked();
        let mut readers = ["consume t", "consume t -g g"].map(|line| as_ann(&broker, line).spawn());
        let mut events = http_as(&broker, "ann").get("/v1/topics/t/events?from=end");
        assert_eq!(events.event().unwrap().0, "position");
        eventually("they have read it", || readers.iter().all(|it| it.stdout() == "first\n"));

        broker.sh(change).stdin("another").run().success();
        let (name, _, error) = events.event().unwrap();
        assert_has(format!("{name} {error}"), words);
        assert_eq!((&*name, events.event()), ("failure", None));
        assert_has(readers[0].wait().failure(1), words);
        readers[1].wait().failure(1);
    }
}

#[test]
fn a_producer_stores_nothing_once_its_token_is_revoked() {
    let broker = stocked();
    let token = broker.json("token create ann");
    let mut producer = with_token(&broker, token["token"].as_str().unwrap(), "produce t").spawn();
    producer.write("second\n");
    eventually("it is stored", || broker.ok("consume t -e") == "first\nsecond\n");
    broker.ok(&format!("token revoke {}", token["id"].as_str().unwrap()));
    producer.write("third\n");
    assert_has(producer.wait().failure(1), "revoked");
    assert_eq!(broker.ok("consume t -e"), "first\nsecond\n");
}

#[test]
fn the_first_user_shuts_out_those_who_came_before() {
    let broker = Broker::start();
    broker.ok("topic create t");
    broker.sh("produce t").stdin("first\n").run().success();
    let mut reader = broker.sh("consume t").spawn();
    eventually("it has read it", || reader.stdout() == "first\n");
    broker.sh("user create root --admin --password-stdin").stdin("secret").run().success();
    assert_has(reader.wait().failure(1), "needs a login");
}

#[test]
fn a_quota_is_shared_by_a_users_listeners_and_binds_nobody_else() {
    let broker = stocked();
    broker.ok("user alter ann --produce-rate 10kB --fetch-rate 10kB");
    let (http, value) = (http_as(&broker, "ann"), "x".repeat(20_000));
    let began = Instant::now();
    http.post("/v1/topics/t/records", &value).json();
    as_ann(&broker, "produce t").stdin("last\n").run().success();
    assert!(began.elapsed() >= Duration::from_secs(1));
    let began = Instant::now();
    http.get("/v1/topics/t/records?from=1").json();
    assert_eq!(as_ann(&broker, "consume t -o 2 -e").run().success(), "last\n");
    assert!(began.elapsed() >= Duration::from_secs(1));

    // Were they held to it too, these would outlast the test's patience.
    broker.ok("user alter ann --produce-rate 1 --fetch-rate 1");
    http.post("/v1/topics/t/records", &value).json();
    broker.sh("produce t").stdin("other\n").run().success();
    assert_eq!(broker.ok("consume t -o -1 -e"), "other\n");
}
