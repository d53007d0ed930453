//! The audit log.

use std::fs;

use serde_json::Value;

use super::*;

/// Each line's event, outcome and user.
fn events(broker: &Broker, file: &str) -> Vec<String> {
    let text = fs::read_to_string(broker.data_dir().join(file)).unwrap();
    let lines = text.lines().map(|line| line.parse::<Value>().unwrap());
    lines
        .map(|it| ["event", "outcome", "user"].map(|key| it[key].as_str().unwrap_or("-")).join(" "))
        .collect()
}

#[test]
fn logins_refusals_and_changes_are_there_after_a_crash_and_repeats_are_not() {
    let mut broker = locked(&[]);
    for _ in 0..2 {
        Http::of(&broker).with_password("ann", "wrong").get("/v1/status").failure(401);
        http_as(&broker, "ann").send("DELETE", "/v1/topics/a%0Ab", "").failure(403);
    }
    broker.ok("topic create t");
    broker.ok("topic trim t --before end --dry-run");
    broker.fails("topic create t", 1, "exists");
    broker.ok("acl grant ann read --topic t");
    broker.kill();
    let expected = [
        "user.create ok -",
        "login ok root",
        "user.create ok root",
        "login failed ann",
        "login ok ann",
        "access denied ann",
        "login failed ann",
        "topic.create ok root",
        "topic.create failed root",
        "acl.grant ok root",
    ];
    assert_eq!(events(&broker, "audit.jsonl"), expected);
}

#[test]
fn it_takes_two_files_at_most() {
    let broker = Broker::start_with(&["audit.max_bytes=1KiB", "http.listen=localhost:0"]);
    for number in 0..30 {
        Http::of(&broker).post("/v1/topics", format!(r#"{{"name": "t{number}"}}"#)).json();
    }
    let [old, new] = ["audit.jsonl.1", "audit.jsonl"].map(|file| events(&broker, file).len());
    assert!((5..10).contains(&old) && (1..=old).contains(&new), "{old} and {new}");
}

#[test]
fn a_users_failures_cannot_push_other_lines_out() {
    let broker = locked(&[]);
    let token = broker.ok("token create ann");
    let http = Http::of(&broker).with("authorization", &format!("Bearer {}", token.trim()));
    for number in 0..150 {
        http.get(&format!("/v1/topics/t{number}")).failure(403);
        http.send("DELETE", "/v1/tokens/none", "").failure(404);
    }
    broker.ok("topic create t");
    let events = events(&broker, "audit.jsonl");
    assert_eq!(
        events.iter().filter(|it| it.ends_with("denied ann") || it.ends_with("failed ann")).count(),
        101
    );
    assert_eq!(events[events.len() - 2..], ["muted failed ann", "topic.create ok root"]);
}

#[test]
fn positions_are_written_as_the_command_line_has_them() {
    let broker = Broker::start();
    for line in
        ["topic create t", "topic trim t --before 0 --yes", "group seek g t --to @2013-01-05"]
    {
        broker.ok(line);
    }
    let text = fs::read_to_string(broker.data_dir().join("audit.jsonl")).unwrap();
    assert!(
        text.contains(r#""before":"0""#) && text.contains(r#""to":"@1357344000000""#),
        "{text}"
    );
}
