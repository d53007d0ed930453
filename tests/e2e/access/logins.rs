//! Users, passwords, tokens and sessions.

use std::fs;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::*;
use crate::harness::tidelog;

#[test]
fn only_health_needs_no_login_and_accounts_outlive_a_crash() {
    let mut broker = locked(&[]);
    broker.ok("topic create t");
    broker.ok("acl grant ann read --topic t");
    let [kept, revoked] = [(); 2].map(|()| broker.ok("token create ann"));
    broker.ok(&format!("token revoke {}", revoked.trim()));
    broker.restart();

    let stranger = |line| broker.sh(line).env("TIDELOG_USER", "").run();
    stranger("health").success();
    assert_has(stranger("status").failure(1), "give --user with TIDELOG_PASSWORD");
    as_ann(&broker, "consume t -e").run().success();
    with_token(&broker, &kept, "consume t -e").run().success();
    assert_has(with_token(&broker, &revoked, "status").run().failure(1), "the token is wrong");
    assert_has(
        as_ann(&broker, "status").env("TIDELOG_PASSWORD", "").run().failure(2),
        "TIDELOG_PASSWORD",
    );
}

#[test]
fn no_secret_is_stored_or_logged() {
    let mut broker = locked(&["log.level=trace"]);
    let token = broker.ok("token create ann").trim().to_owned();
    with_token(&broker, &token, "status").run().success();
    Http::of(&broker)
        .with_password("a secret as a name", "a wrong secret")
        .get("/v1/status")
        .failure(401);
    Http::of(&broker)
        .post("/v1/session", json!({ "user": "ann", "password": password_of("ann") }))
        .json();
    broker.terminate();
    let mut texts = vec![broker.log()];
    for path in fs::read_dir(broker.data_dir().join("logs/accounts"))
        .unwrap()
        .map(|it| it.unwrap().path())
        .chain([broker.data_dir().join("audit.jsonl")])
    {
        texts.push(String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned());
    }
    let basic = BASE64_STANDARD.encode(format!("root:{}", password_of("root")));
    for text in texts {
        assert!(text.contains("root") || text.contains("listening"));
        assert!(
            ["secret", token.rsplit('_').next().unwrap(), &basic]
                .iter()
                .all(|it| !text.contains(it)),
            "{text}"
        );
    }
}

#[test]
fn a_token_cannot_prolong_itself() {
    let broker = locked(&[]);
    let token = as_ann(&broker, "token create ann").run().success();
    for line in ["token create ann", "user passwd ann --password-stdin"] {
        assert_has(
            with_token(&broker, &token, line).stdin("mine").run().failure(1),
            "only an admin",
        );
    }
    with_token(&broker, &token, &format!("token revoke {}", token.trim())).run().success();
    let brief = broker.ok("token create ann --ttl 1ms");
    eventually("it has expired", || !with_token(&broker, &brief, "status").run().status.success());
}

#[test]
fn repeated_failures_are_slowed_down_and_an_unknown_user_fails_alike() {
    let broker = locked(&[]);
    let guess =
        |user| Http::of(&broker).with_password(user, "wrong").get("/v1/status").failure(401);
    assert_eq!(guess("ann"), guess("nobody"));
    let began = Instant::now();
    (0..4).for_each(|_| drop(guess("ann")));
    as_ann(&broker, "status").run().success();
    assert!(began.elapsed() >= Duration::from_millis(250 + 500 + 1000));
}

#[test]
fn an_old_password_is_refused_and_is_not_taken_for_a_guess() {
    let mut broker = locked(&[]);
    broker.sh("user passwd ann --password-stdin").stdin("another").run().success();
    broker.restart();
    let wrong = Http::of(&broker).with_password("ann", "wrong").get("/v1/status").failure(401);
    std::thread::scope(|scope| {
        // So many guesses at once would be turned away with 503.
        for _ in 0..50 {
            let old = http_as(&broker, "ann");
            let wrong = &wrong;
            scope.spawn(move || assert_eq!(old.get("/v1/status").failure(401), *wrong));
        }
        Http::of(&broker).with_password("ann", "another").get("/v1/status").json();
    });
    broker.terminate();
    let audit = fs::read_to_string(broker.data_dir().join("audit.jsonl")).unwrap();
    assert_has(audit, r#""old_password":true"#);
}

#[test]
fn a_session_ends_with_a_logout_or_a_new_password() {
    let broker = locked(&[]);
    let log_in = || {
        let answer = Http::of(&broker)
            .post("/v1/session", json!({ "user": "ann", "password": password_of("ann") }));
        let (cookie, attributes) = answer.header("set-cookie").unwrap().split_once(';').unwrap();
        assert_has(attributes, "HttpOnly; SameSite=Strict");
        Http::of(&broker).with("cookie", &format!("other=1; {cookie}"))
    };
    let (first, second) = (log_in(), log_in());
    assert_eq!(first.get("/v1/session").json(), json!({ "user": "ann", "admin": false }));
    first.send("DELETE", "/v1/session", "").json();
    first.get("/v1/session").failure(401);
    second.get("/v1/session").json();
    broker.sh("user passwd ann --password-stdin").stdin("another").run().success();
    second.get("/v1/session").failure(401);
}

#[test]
fn of_strangers_who_race_for_an_open_broker_one_becomes_its_admin() {
    let broker = Broker::start_with(&LISTENERS);
    let http = Http::of(&broker);
    let create = |name: u8| {
        http.post("/v1/users", json!({ "name": name.to_string(), "password": "p", "admin": true }))
            .status
    };
    let mut statuses = std::thread::scope(|scope| {
        [0, 1, 2, 3].map(|it| scope.spawn(move || create(it))).map(|it| it.join().unwrap())
    });
    statuses.sort();
    assert_eq!(statuses, [201, 401, 401, 401]);
}

#[test]
fn a_first_admin_comes_from_a_variable_or_a_file_and_only_once() {
    let mut broker = Broker::start();
    broker.kill();
    let mut serving =
        broker.serve_command().env("TIDELOG_AUTH_ADMIN_PASSWORD", "from a variable").spawn();
    serving.listening_address();
    let works = |broker: &Broker, user: &str, password| {
        broker
            .sh(&format!("status --user {user}"))
            .env("TIDELOG_PASSWORD", password)
            .run()
            .status
            .success()
    };
    assert!(works(&broker, "admin", "from a variable") && !works(&broker, "admin", "other"));
    assert!(
        !serving.stderr().contains("from a variable") && !serving.stderr().contains("ignoring")
    );
    drop(serving);

    let file = broker.folder().join("password");
    fs::write(&file, "\u{feff}from a file\r\n").unwrap();
    let setting = format!("auth.admin_password_file={}", file.display());
    broker.restart_with(&[&setting]);
    assert!(works(&broker, "admin", "from a variable") && !works(&broker, "admin", "from a file"));
    assert!(works(&Broker::start_with(&[&setting, "auth.admin=boss"]), "boss", "from a file"));
}

#[test]
fn other_machines_may_be_served_once_there_is_a_user() {
    let (open, locked) = (Broker::start(), locked(&[]));
    let check = |broker: &Broker| {
        tidelog(&["config", "check", "--http=0.0.0.0:7480", "--data-dir"]).arg(broker.data_dir())
    };
    assert_has(check(&open).run().failure(1), "TIDELOG_AUTH_ADMIN_PASSWORD");
    check(&open).env("TIDELOG_AUTH_ADMIN_PASSWORD", "secret").run().success();
    check(&locked).run().success();
}

#[test]
fn a_lost_password_is_reset_in_a_stopped_brokers_folder() {
    let mut broker = locked(&[]);
    let reset = |broker: &Broker, user| {
        broker
            .sh(&format!("user passwd {user} --password-stdin --data-dir data"))
            .stdin("new\n")
            .run()
    };
    assert_has(reset(&broker, "root").failure(1), "stop the broker first");
    broker.kill();
    assert_has(reset(&broker, "admin").failure(1), r#"the admins are ["root"]"#);
    reset(&broker, "root").success();
    broker.restart();
    broker.fails("status", 1, "the user or the password is wrong");
    broker.sh("status").env("TIDELOG_PASSWORD", "new").run().success();
}

#[test]
fn a_broker_whose_accounts_are_lost_does_not_start_open() {
    let mut broker = locked(&[]);
    broker.terminate();
    fs::remove_dir_all(broker.data_dir().join("logs/accounts")).unwrap();
    assert_has(broker.serve_command().run().stderr, "the accounts log is out of service");
}
