//! What starting takes, what it logs, and when it is refused.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{Broker, Command, eventually, tidelog};

/// A broker with nothing set but a free port.
fn serve_in(folder: &TempDir) -> Command {
    tidelog(&["serve"]).env("TIDELOG_GRPC_LISTEN", "localhost:0").current_dir(folder)
}

fn address_in(text_log: &str) -> Option<String> {
    Some(text_log.split_once("grpc=")?.1.split_once(char::is_whitespace)?.0.to_owned())
}

#[test]
fn it_runs_with_no_configuration_and_logs_plain_text() {
    let folder = TempDir::new().unwrap();
    let mut serve = serve_in(&folder).spawn();
    let address = eventually("it listens", || address_in(&serve.stderr()));
    tidelog(&["health", "-b", &address]).run().success();

    let output = serve.interrupt();
    assert_eq!(output.success(), "");
    let data_dir = folder.path().join("tidelog-data").canonicalize().unwrap();
    assert!(output.stderr.contains(data_dir.to_str().unwrap()), "{}", output.stderr);
    assert!(!output.stderr.contains('\x1b'), "colour is for terminals: {}", output.stderr);
}

#[test]
fn a_json_log_is_an_object_a_line() {
    let mut broker = Broker::start_with(&["log.level=debug"]);
    broker.run(&["topic", "create", "orders"]).success();
    broker.terminate();
    for line in broker.log().lines() {
        let event: Value = serde_json::from_str(line).unwrap();
        assert!(
            ["timestamp", "level", "message"].iter().all(|key| event[key].is_string()),
            "{line}"
        );
    }
    assert!(broker.log().contains(r#""signal":"SIGTERM""#));
}

#[test]
fn it_outlives_the_reader_of_its_log() {
    let folder = TempDir::new().unwrap();
    let mut serve = serve_in(&folder).into_std().stderr(Stdio::piped()).spawn().unwrap();
    let log = BufReader::new(serve.stderr.take().unwrap());
    let address = log.lines().find_map(|line| address_in(&(line.unwrap() + "\n"))).unwrap();

    let created = tidelog(&["topic", "create", "orders", "-b", &address]).run();
    let pid = Pid::from_child(&serve);
    kill_process(pid, Signal::TERM).unwrap();
    assert!(serve.wait().unwrap().success());
    created.success();
}

#[test]
fn variables_of_clients_and_of_kubernetes_do_not_stop_it() {
    let folder = TempDir::new().unwrap();
    let mut serve = serve_in(&folder)
        .env("TIDELOG_LOG_FORMAT", "json")
        .env("TIDELOG_BROKER", "localhost:7470")
        .env("TIDELOG_SERVICE_HOST", "127.0.0.1")
        .env("TIDELOG_PORT", "tcp://127.0.0.1:7470")
        .spawn();
    serve.listening_address();
    let log = serve.stderr();
    let ignored: Vec<&str> = log.lines().filter(|line| line.contains("ignoring")).collect();
    assert!(ignored[0].contains("TIDELOG_PORT") && ignored[1].contains("TIDELOG_SERVICE_HOST"));
    assert_eq!(ignored.len(), 2);
}

#[test]
fn a_new_topic_takes_a_copy_of_the_defaults() {
    let mut broker = Broker::start_with(&["topic.retention.ms=1d", "topic.partitions=3"]);
    broker.run(&["topic", "create", "old"]).success();
    broker.restart_with(&["topic.retention.ms=1h"]);
    broker.run(&["topic", "create", "new"]).success();

    for (name, ttl) in [("old", "86400000"), ("new", "3600000")] {
        let topic = broker.run(&["topic", "describe", name, "--json"]).json();
        assert_eq!(topic["settings"]["retention.ms"], ttl);
        assert_eq!(topic["partitions"].as_array().unwrap().len(), 3);
    }
}

#[test]
fn a_port_in_use_is_named() {
    let folder = TempDir::new().unwrap();
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = holder.local_addr().unwrap().to_string();
    let error = serve_in(&folder).arg("--grpc").arg(&address).run().failure(1);
    assert!(error.contains(&address) && error.contains("in use"), "{error}");
}

#[test]
fn a_second_process_on_a_folder_is_refused_and_the_first_goes_on() {
    let broker = Broker::start();
    let data_dir = broker.data_dir();
    let second = tidelog(&["serve", "--grpc=localhost:0", "--set=log.format=json", "--data-dir"]);
    let log = second.arg(&data_dir).run().failure(1);

    let last: Value = serde_json::from_str(log.lines().last().unwrap()).unwrap();
    assert_eq!(last["level"], "ERROR");
    assert!(last["message"].as_str().unwrap().contains(data_dir.to_str().unwrap()), "{log}");
    broker.run(&["topic", "create", "orders"]).success();
}

#[test]
fn a_data_folder_that_is_a_file_is_refused_and_left_alone() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("tidelog-data");
    std::fs::write(&path, "notes").unwrap();
    assert!(serve_in(&folder).run().failure(1).contains("tidelog-data"));
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "notes");
}

#[test]
fn an_address_beyond_loopback_is_refused_before_anything_is_bound_or_made() {
    // The port is taken, so a broker that tried to bind it would fail with another error.
    let folder = TempDir::new().unwrap();
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let everywhere = format!("--grpc=0.0.0.0:{}", holder.local_addr().unwrap().port());
    let error = serve_in(&folder).arg(everywhere).run().failure(1);
    assert!(error.contains("--allow-anonymous"), "{error}");
    assert!(!folder.path().join("tidelog-data").exists());
}
