//! `health`, `status`, `completions`, and what holds for every command.

use std::io;

use super::*;
use crate::harness::tidelog;

#[test]
fn health_tries_once_unless_told_to_wait() {
    let mut broker = Broker::start();
    assert_eq!(broker.json("health")["serving"], true);
    broker.kill();
    broker.fails("health", 1, &broker.address().to_string());
    broker.fails("health --wait 200ms", 1, "waited 200ms");

    let mut waiting = broker.sh("health --wait 2m").spawn();
    broker.restart();
    assert!(waiting.wait().success().contains("is serving"));
}

#[test]
fn status_names_the_group_that_is_furthest_behind() {
    let broker = broker_with_digits(2);
    assert_eq!(broker.json("status")["worst_lag"], Value::Null);
    broker.ok("group seek slow t --to end");
    broker.ok("group seek slow t --to 3 -p 1");

    let status = broker.json("status");
    assert_eq!(status["version"], env!("CARGO_PKG_VERSION"));
    assert!(status["free_bytes"].as_u64().unwrap() > 0);
    assert_eq!((&status["partitions"], &status["out_of_service"]), (&json!(2), &json!([])));
    assert_eq!(status["worst_lag"]["lag"], 7);
    assert!(broker.ok("status").contains(r#"(7 records): group "slow" on "t" partition 1"#));
}

#[test]
fn the_flag_names_the_broker_on_either_side_of_the_verb_and_beats_the_variable() {
    let broker = Broker::start();
    let flag = format!("--broker={}", broker.address());
    for args in [["topic", &flag, "list"], ["topic", "list", &flag]] {
        tidelog(&args).env("TIDELOG_BROKER", "not an address").run().success();
    }
}

#[test]
fn wrong_usage_exits_with_2_and_says_what_is_right() {
    let broker = Broker::start();
    for (line, hint) in [
        ("topik list", "topic"),
        ("health --wait 10", "needs a unit"),
        ("health --wait 1m -b nowhere", "HOST:PORT"),
        ("topic create t --ttl 60", "needs a unit"),
        ("topic create t -p 0", "--partitions"),
        ("topic create t -c durability", "KEY=VALUE"),
        ("topic create t --ttl 1h -c retention.ms=5", "give one"),
        ("topic alter t", "--ttl"),
        ("topic trim t", "--before"),
        ("topic trim t --before +1", "group seek"),
        ("consume t -g g -o 5", "cannot be used with"),
        ("consume t -g g -p 0", "--peek"),
        ("consume t --peek", "--group"),
        ("consume t -f %v --json", "cannot be used with"),
        ("consume t -f %s", "%v"),
        ("consume t -o 2013-01-05", "did you mean @2013-01-05?"),
    ] {
        broker.fails(line, 2, hint);
    }
    assert_eq!(broker.json("topic list"), json!([]));
}

#[test]
fn a_closed_pipe_ends_any_command_quietly_but_hides_no_failure() {
    let broker = broker_with_digits(1);
    let into_closed_pipe = |line| Process::writing_to(broker.sh(line), io::pipe().unwrap().1);
    for line in ["--help", "completions zsh", "status", "topic list", "consume t", "config print"] {
        into_closed_pipe(line).ends_quietly();
    }
    assert_eq!(into_closed_pipe("topic delete t missing --yes").wait().0, Some(1));
}

#[test]
fn completions_know_the_verbs_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = tidelog(&["completions", shell]).run().success();
        assert!(script.contains("describe") && script.contains("if-not-exists"), "{shell}");
    }
}

#[test]
fn an_error_does_not_echo_control_characters() {
    let broker = Broker::start();
    for line in
        ["topic describe a\x1b[2J", "topic create t -c a\x1b[2J=1", "consume t -o \x07\u{9b}"]
    {
        let output = broker.try_sh(line);
        assert!(!output.status.success());
        assert!(!output.stderr.contains(['\x1b', '\x07', '\u{9b}']), "{:?}", output.stderr);
    }
}

#[test]
fn the_status_tells_whether_the_disk_is_low_or_full() {
    let mut broker = Broker::start();
    for (settings, state, words) in [
        (["data.reserve=0", "data.warn_free=0"], "ok", "Free disk"),
        (["data.reserve=0", "data.warn_free=1000000GiB"], "low", "(running low)"),
        (["data.reserve=1000000GiB", "data.warn_free=0"], "full", "records are refused"),
    ] {
        broker.restart_with(&settings);
        assert_eq!(broker.json("status")["disk"], state);
        assert!(broker.ok("status").contains(words));
        if state == "low" {
            eventually("it warns", || broker.log().contains("the disk is filling up"));
        }
    }
}

#[test]
fn connection_flags_work_before_the_command_and_beat_the_variables() {
    let broker = crate::access::locked(&[]);
    let address = broker.address();
    broker.ok("topic create t");
    let run = |line: String| {
        broker.sh(&line).env("TIDELOG_BROKER", "no address").env("TIDELOG_USER", "nobody").run()
    };
    for command in ["topic list", "consume t -e", "status", "user list", "backup --to copy"] {
        run(format!("-b {address} --user root {command}")).success();
    }
    run(format!("--broker={address} topic --user root describe t")).success();
    run(format!("-b wrong --user root topic list -b {address}")).success();
    for flag in ["--tls-ca", "--tls-cert"] {
        broker.fails(&format!("{flag} none.pem topic list"), 1, "none.pem");
    }
    broker.fails("--tls-key none.pem topic list", 2, "needs --tls-cert");
    broker.try_sh("--tls health").failure(1);
    broker.fails("--tls config print", 2, "`config` connects to no broker, so --tls cannot");
}
