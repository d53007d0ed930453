//! Rules that deny, rules for every user, and the right to see settings. The [matrix](super::matrix)
//! tries a denial on every call of every listener.

use serde_json::json;

use super::*;

#[test]
fn a_denial_wins_outlives_a_crash_and_is_revoked_apart_from_a_grant() {
    let mut broker = locked(&[]);
    for line in [
        "topic create orders",
        "topic create payroll",
        "acl grant ann admin --topic *",
        "acl grant ann admin --topic payroll",
        "acl deny ann admin --topic pay*",
        "acl deny ann admin --topic payroll",
    ] {
        broker.ok(line);
    }
    broker.restart();
    as_ann(&broker, "consume orders -e").run().success();
    assert_has(as_ann(&broker, "consume payroll -e").run().failure(1), "a rule denies");
    assert!(!as_ann(&broker, "topic list").run().success().contains("payroll"));
    assert_has(broker.ok("acl list ann"), "deny");

    broker.fails("acl revoke ann admin --topic pay*", 1, "there is no rule");
    broker.ok("acl revoke ann admin --topic pay* --deny");
    let query = "user=ann&right=admin&resource=topic&pattern=payroll&deny=true";
    http_as(&broker, "root").send("DELETE", &format!("/v1/acls?{query}"), "").json();
    as_ann(&broker, "consume payroll -e").run().success();
    assert_eq!(broker.json("acl list").as_array().unwrap().len(), 2);
}

#[test]
fn a_denial_ends_a_consumer_that_is_reading() {
    let broker = locked(&[]);
    broker.ok("topic create t");
    broker.ok("acl grant ann read --topic t");
    broker.sh("produce t").stdin("a\n").run().success();
    let mut consumer = as_ann(&broker, "consume t").spawn();
    eventually("it reads", || consumer.stdout() == "a\n");
    let rule = json!({ "user": "ann", "right": "read", "resource": "topic", "pattern": "t", "deny": true });
    http_as(&broker, "root").post("/v1/acls", rule).json();
    assert_has(consumer.wait().failure(1), "a rule denies");
}

#[test]
fn a_rule_for_every_user_applies_to_all_but_admins() {
    let broker = locked(&[]);
    broker.ok("topic create t");
    broker.ok("acl grant * read --topic t");
    as_ann(&broker, "consume t -e").run().success();
    assert_eq!(as_ann(&broker, "acl list --json").run().json()[0]["user"], "*");
    broker.ok("acl grant ann read --topic t");
    broker.ok("acl deny * read --topic t");
    as_ann(&broker, "consume t -e").run().failure(1);
    broker.ok("consume t -e");
    assert_has(broker.sh("acl deny root read --topic t").run().stderr, "while it is an admin");
}

#[test]
fn a_denial_that_could_have_no_effect_is_refused() {
    locked(&[]).fails("acl deny anne read --topic t", 1, r#"did you mean "ann"?"#);
    Broker::start().fails("acl deny * read --topic t", 1, "a broker without users");
}

#[test]
fn a_writer_is_shown_no_settings_on_any_wire_and_can_still_work() {
    let broker = locked(&[]);
    broker.ok("topic create t -c retention.ms=987654321");
    broker.ok("acl grant ann write --topic t");
    broker.ok("acl grant ann alter --topic t");
    let views = || {
        let lines = ["topic list --json", "topic describe t --json"];
        let by_grpc = lines.map(|line| as_ann(&broker, line).run().success());
        let by_http =
            ["/v1/topics", "/v1/topics/t"].map(|it| http_as(&broker, "ann").get(it).text());
        [by_grpc, by_http].concat().iter().filter(|it| it.contains("retention.ms")).count()
    };
    assert_eq!(views(), 0);
    as_ann(&broker, "produce t").stdin("a\n").run().success();
    for line in ["topic list", "topic describe t", "topic alter t -p 2"] {
        as_ann(&broker, line).run().success();
    }
    for right in ["read", "describe-configs", "alter-configs", "admin"] {
        broker.ok(&format!("acl grant ann {right} --topic t"));
        assert_eq!(views(), 4, "{right}");
        broker.ok(&format!("acl revoke ann {right} --topic t"));
    }
}

#[test]
fn a_denial_outlives_its_user() {
    let broker = locked(&[]);
    broker.ok("topic create payroll");
    broker.ok("acl grant * read --topic *");
    broker.ok("acl deny ann read --topic payroll");
    broker.ok("user delete ann");
    broker.sh("user create ann --password-stdin").stdin(password_of("ann")).run().success();
    assert_has(as_ann(&broker, "consume payroll -e").run().failure(1), "a rule denies");
}

#[test]
fn a_writer_that_is_shown_no_settings_still_keeps_to_the_limit_on_event_times() {
    let broker = locked(&[]);
    for line in [
        "topic create in",
        "topic create out",
        "acl grant ann read --topic in",
        "acl grant ann write --topic out",
    ] {
        broker.ok(line);
    }
    broker.sh("produce in").stdin("1\n").run().success();
    as_ann(&broker, "window in --tumbling 36500d --lateness 0s --to out -e").run().success();
    assert_eq!(broker.json("topic describe out")["records"], 1);
}
