//! Users, tokens and rules belong to the cluster, and not to the node that was told of them.

use super::*;
use crate::access::password_of;
use crate::harness::{Command, Http};

/// A cluster in which `ann` may read the topic `t`. Each step is made through another node than the last.
fn locked() -> Cluster {
    let mut cluster = Cluster::start();
    let create = "user create root --admin --password-stdin";
    cluster[0].sh(create).stdin(password_of("root")).run().success();
    for node in &mut cluster.nodes {
        Http::of(node).get("/v1/topics").failure(401);
        node.log_in_as_root();
    }
    cluster[1].sh("user create ann --password-stdin").stdin(password_of("ann")).run().success();
    cluster[2].ok("topic create t -p 1");
    cluster[0].ok("acl grant ann read --topic t");
    cluster[1].put_numbers("t", 0, 0..1);
    cluster
}

fn as_ann(node: &Node, line: &str) -> Command {
    node.sh(line).env("TIDELOG_USER", "ann").env("TIDELOG_PASSWORD", password_of("ann"))
}

fn http_as_ann(node: &Node) -> Http {
    Http::of(node).with_password("ann", &password_of("ann"))
}

#[test]
fn every_node_honours_a_login_and_ends_a_revoked_right() {
    let cluster = locked();
    let token = cluster[2].json("token create ann");
    let bearer = format!("Bearer {}", token["token"].as_str().unwrap());
    let with_token = |node: &Node| Http::of(node).with("authorization", &bearer);
    for node in &cluster.nodes {
        assert_eq!(with_token(node).get("/v1/topics/t/records").json()["records"][0]["value"], "0");
        // Rights are also checked for what a node passes on to a leader or a coordinator.
        with_token(node).post("/v1/topics/t/records", "refused").failure(403);
        let seek = json!({"topic": "t", "to": "end"});
        with_token(node).post("/v1/groups/g/seek", seek).failure(403);
    }
    cluster[0].ok(&format!("token revoke {}", token["id"].as_str().unwrap()));
    for node in &cluster.nodes {
        with_token(node).get("/v1/topics/t/records").failure(401);
    }

    // With no right left on the topic, the user would not even be told that it exists.
    cluster[1].ok("acl grant ann write --topic t");
    let readers = Vec::from_iter(cluster.nodes.iter().map(|node| {
        let mut events = http_as_ann(node).get("/v1/topics/t/events?from=end");
        assert_eq!(events.event().unwrap().0, "position");
        let command = as_ann(node, "consume t").spawn();
        eventually("it has read the record", || command.stdout() == "0\n");
        (events, command)
    }));
    cluster[(cluster.leader("t") + 1) % 3].ok("acl revoke ann read --topic t");
    for (mut events, mut command) in readers {
        let (name, _, error) = events.event().unwrap();
        assert_has(format!("{name} {error}"), "lacks the right `read`");
        assert_has(command.wait().failure(1), "lacks the right `read`");
    }
}

#[test]
fn a_node_that_is_cut_off_honours_no_login_and_learns_what_it_has_missed() {
    let mut cluster = locked();
    let mut events = http_as_ann(&cluster[0]).get("/v1/topics/t/events?from=end");
    assert_eq!(events.event().unwrap().0, "position");
    (1..3).for_each(|index| cluster[index].kill());
    let failure = std::iter::from_fn(|| events.event()).find(|(name, ..)| name == "failure");
    assert_has(failure.expect("the stream says why it ends").2.to_string(), "lost touch");
    assert_has(http_as_ann(&cluster[0]).get("/v1/topics").failure(503), "lost touch");

    cluster[0].freeze();
    (1..3).for_each(|index| cluster[index].launch());
    (1..3).for_each(|index| _ = cluster[index].process().listening_address());
    cluster[1].ok("user delete ann");
    cluster[0].thaw();
    eventually("it knows that the user has gone", || {
        let status = http_as_ann(&cluster[0]).get("/v1/topics").status;
        assert!([401, 503].contains(&status), "it answers {status}");
        status == 401
    });
    assert_eq!(cluster[0].ok("consume t -e"), "0\n");
}
