//! Every HTTP operation, for the [matrix](super::matrix).

use std::collections::BTreeSet;

use super::matrix::*;
use super::*;

const RULE: &str = r#"{"user": "bob", "right": "read", "resource": "topic", "pattern": "t"}"#;

#[rustfmt::skip]
const TABLE: &[(&str, &str, &[Need])] = &[
    ("GET /metrics", "", &[]),
    ("GET /v1/session", "", &[]),
    ("GET /v1/status", "", &[]),
    ("GET /v1/cluster", "", &[]),
    ("POST /v1/cluster/nodes/{node}/drain", "", &[ADMIN]),
    ("POST /v1/cluster/nodes/{node}/resume", "", &[ADMIN]),
    ("DELETE /v1/cluster/nodes/{node}", "", &[ADMIN]),
    ("POST /v1/cluster/balance", "{}", &[ADMIN]),
    ("GET /v1/history", "", &[]),
    ("GET /v1/topics", "", &[]),
    ("POST /v1/topics", r#"{"name": "t"}"#, &[CREATE]),
    ("GET /v1/topics/{topic}", "", &[SEE]),
    ("PATCH /v1/topics/{topic}", r#"{"partitions": 2}"#, &[ALTER]),
    ("PATCH /v1/topics/{topic}", r#"{"set": {"retention.ms": 1}, "dry_run": true}"#, &[CONFIGURE]),
    ("DELETE /v1/topics/{topic}", "", &[DELETE]),
    ("POST /v1/topics/{topic}/trim", r#"{"before": "end"}"#, &[DELETE]),
    ("POST /v1/topics/{topic}/compact", "", &[ALTER]),
    ("POST /v1/topics/{topic}/records?key=k", "v", &[WRITE]),
    ("GET /v1/topics/{topic}/records", "", &[READ]),
    ("GET /v1/topics/{topic}/latest?key=k", "", &[READ]),
    ("GET /v1/topics/{topic}/records?group=g", "", &[READ, SEE_GROUP]),
    ("GET /v1/topics/{topic}/events", "", &[READ]),
    ("GET /v1/topics/{topic}/socket", "", &[READ]),
    ("GET /v1/topics/{topic}/socket?read=false", "", &[SEE]),
    ("GET /v1/groups?lag=true", "", &[]),
    ("GET /v1/groups/{group}", "", &[SEE_GROUP]),
    ("DELETE /v1/groups/{group}", "", &[DELETE_GROUP, SEE]),
    ("GET /v1/groups/{group}/bookmarks", "", &[SEE_GROUP]),
    ("POST /v1/groups/{group}/bookmarks", r#"{"bookmarks": [{"topic": "t", "partition": 0, "offset": 1}]}"#, &[COMMIT, READ]),
    ("POST /v1/groups/{group}/seek", r#"{"topic": "t", "to": "end"}"#, &[COMMIT, READ]),
    ("POST /v1/groups/{group}/seek", r#"{"topic": "t", "to": 1, "force": true}"#, &[OVERRULE, READ]),
    ("GET /v1/transactions", "", &[]),
    ("GET /v1/transactions/{id}", "", &[SEE_TXN]),
    ("POST /v1/transactions/{id}/abort", "", &[ABORT]),
    ("GET /v1/queues", "", &[]),
    ("POST /v1/queues", r#"{"name": "g", "topic": "t"}"#, &[OVERRULE, READ]),
    ("GET /v1/queues/{queue}", "", &[SEE_GROUP, SEE]),
    ("PATCH /v1/queues/{queue}", r#"{"attempts": 2}"#, &[OVERRULE, READ]),
    ("DELETE /v1/queues/{queue}", "", &[DELETE_GROUP, SEE]),
    ("POST /v1/queues/{queue}/redrive", "", &[OVERRULE, READ]),
    ("POST /v1/queues/{queue}/receive", "", &[JOIN, READ]),
    ("POST /v1/queues/{queue}/settle", r#"{"settlements": []}"#, &[JOIN, READ]),
    ("GET /v1/users", "", &[]),
    ("POST /v1/users", r#"{"name": "new"}"#, &[ADMIN]),
    ("PATCH /v1/users/{user}", r#"{"password": "new"}"#, &[ADMIN]),
    ("DELETE /v1/users/{user}", "", &[ADMIN]),
    ("GET /v1/tokens", "", &[]),
    ("POST /v1/tokens", r#"{"user": "bob"}"#, &[ADMIN]),
    ("DELETE /v1/tokens/{id}", "", &[ADMIN]),
    ("GET /v1/acls", "", &[]),
    ("POST /v1/acls", RULE, &[ADMIN]),
    ("DELETE /v1/acls?user=bob&right=read&resource=topic&pattern=t", "", &[ADMIN]),
];

/// Those that need no login.
const PUBLIC: [&str; 5] = [
    "GET /healthz",
    "GET /readyz",
    "GET /v1/openapi.yaml",
    "DELETE /v1/session",
    "POST /v1/session",
];

fn attempt(scene: &Scene, user: Option<&str>, route: &str, body: &str) -> Verdict {
    let id = if route.contains("tokens") { &scene.token_id } else { "x" };
    let names = [
        ("{topic}", "t"),
        ("{group}", "g"),
        ("{queue}", "g"),
        ("{user}", "bob"),
        ("{id}", id),
        ("{node}", "1"),
    ];
    let route =
        names.iter().fold(route.to_owned(), |route, (slot, name)| route.replace(slot, name));
    let mut http =
        user.map_or_else(|| Http::of(&scene.broker), |user| http_as(&scene.broker, user));
    if route.contains("socket") {
        http = (http.with("connection", "upgrade").with("upgrade", "websocket"))
            .with("sec-websocket-version", "13")
            .with("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==");
    }
    let (method, path) = route.split_once(' ').unwrap();
    match http.send(method, path, body).status {
        401 => Verdict::NeedsLogin,
        403 => Verdict::Denied,
        // Somebody else's token is as if it were not there.
        404 if route.contains("tokens") => Verdict::Denied,
        status @ (101 | 200 | 201) => Verdict::allowed(status),
        400 if route.contains("cluster/") => Verdict::allowed("it is in no cluster"),
        409 if route.contains("abort") => Verdict::allowed("none is open"),
        409 if route.ends_with("queues") => Verdict::allowed("it exists"),
        status => panic!("{route}: {status}"),
    }
}

#[test]
fn each_request_needs_just_its_rights() {
    let mut scene = Scene::new();
    for &(route, body, needs) in TABLE {
        let attempt =
            Box::new(move |scene: &Scene, user: Option<&str>| attempt(scene, user, route, body));
        scene.check(&Operation { name: route.to_owned(), needs, attempt });
    }
    let login = serde_json::json!({ "user": "ann", "password": password_of("ann") }).to_string();
    for route in PUBLIC.into_iter().chain(["GET /", "GET /console/app.js"]) {
        let body = if route.starts_with("POST") { &login } else { "" };
        assert_eq!(attempt(&scene, None, route, body), Verdict::allowed(200), "{route}");
    }
}

#[test]
fn every_operation_is_in_the_table() {
    let (mut declared, mut path) = (BTreeSet::new(), "");
    for line in include_str!("../../../server/src/http/openapi.yaml").lines() {
        match line.strip_suffix(':').map(str::trim) {
            Some(key) if key.starts_with('/') => path = key,
            Some(key @ ("get" | "post" | "put" | "patch" | "delete")) => {
                _ = declared.insert(format!("{} {path}", key.to_uppercase()))
            }
            _ => {}
        }
    }
    let tried = TABLE.iter().map(|row| row.0.split('?').next().unwrap()).chain(PUBLIC);
    assert_eq!(BTreeSet::from_iter(tried.map(str::to_owned)), declared);
}
