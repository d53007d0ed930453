//! What a user may not see is as if it were not there.

use super::*;

/// `ann` may read the topic `orders-eu` and the group `shared`. Each other name has `hidden` in it.
fn stocked() -> Broker {
    let broker = locked(&[]);
    for line in [
        "topic create orders-eu",
        "topic create orders-hidden",
        "acl grant ann read --topic orders-e*",
        "acl grant ann read --topic orders-hiden",
        "acl grant ann read --group shared",
        "acl grant ann read --group a-hiden",
        "user create hidden --no-password",
        "acl grant hidden read --topic *",
        "token create hidden",
    ] {
        broker.ok(line);
    }
    for topic in ["orders-hidden", "orders-eu"] {
        broker.sh(&format!("produce {topic} --atomic")).stdin("a\nb\n").run().success();
        for group in ["shared", "a-hidden"] {
            broker.ok(&format!("consume {topic} -g {group} -n 1"));
        }
    }
    broker
}

#[test]
fn no_list_status_metric_or_suggestion_names_it() {
    let broker = stocked();
    for line in [
        "topic list",
        "group list",
        "group describe shared",
        "status --json",
        "user list",
        "acl list",
        "token list",
        "topic describe orders-hiden",
        "group describe a-hiden",
    ] {
        let [all, own] = [broker.sh(line), as_ann(&broker, line)].map(|command| {
            let output = command.run();
            String::from_utf8(output.stdout).unwrap() + &output.stderr
        });
        assert!(all.contains("hidden") && !own.contains("hidden"), "{line}:\n{all}\n{own}");
    }
    for path in [
        "/metrics",
        "/v1/status",
        "/v1/topics",
        "/v1/groups",
        "/v1/groups/shared",
        "/v1/groups/shared/bookmarks",
    ] {
        let [all, own] = ["root", "ann"].map(|user| http_as(&broker, user).get(path).text());
        assert!(
            all.contains("hidden") && !own.contains("hidden") && own.contains("orders-eu"),
            "{path}:\n{all}\n{own}"
        );
    }
    assert_has(
        as_ann(&broker, "topic describe orders-ex").run().failure(1),
        r#"did you mean "orders-eu"?"#,
    );
}

#[test]
fn a_refusal_is_the_same_whether_or_not_the_thing_exists() {
    let broker = stocked();
    for line in [
        "topic describe orders-NAME",
        "topic create orders-NAME",
        "consume orders-NAME",
        "group describe a-NAME",
    ] {
        let refusal = |name| {
            as_ann(&broker, &line.replace("NAME", name)).run().failure(1).replace(name, "NAME")
        };
        assert_eq!(refusal("hidden"), refusal("absent"));
    }
}

#[test]
fn a_pattern_follows_what_its_user_may_read() {
    let broker = stocked();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _consumer = runtime.block_on(async {
        let client = tidelog_client::Client::builder(broker.address().to_string())
            .password("ann", &password_of("ann"));
        client
            .connect()
            .await
            .unwrap()
            .consumer()
            .group("shared")
            .subscribe_pattern("orders-.*")
            .build()
            .await
            .unwrap()
    });
    let held = || {
        let group = http_as(&broker, "root").get("/v1/groups/shared").json();
        group["members"][0]["partitions"].as_array().map_or(0, Vec::len)
    };
    assert_eq!(held(), 1);
    broker.ok("acl grant ann read --topic orders-hidden");
    eventually("it has both", || held() == 2);
}

#[test]
fn queue_gives_no_way_into_a_topic_of_dead_letters() {
    let broker = locked(&[]);
    for line in ["topic create t", "acl grant ann admin --group q", "acl grant ann read --topic t"]
    {
        broker.ok(line);
    }
    for right in ["write", "create"] {
        assert_has(
            as_ann(&broker, "queue create q t").run().failure(1),
            &format!("`{right}` on topic \"dlq.q\""),
        );
        broker.ok(&format!("acl grant ann {right} --topic dlq.q"));
    }
    as_ann(&broker, "queue create q t").run().success();
    assert_has(as_ann(&broker, "queue redrive q").run().failure(1), "`read` on topic \"dlq.q\"");
}
