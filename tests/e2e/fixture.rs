//! The data folders `tests/fixtures/format-N`, which every later version has to open whole.
//!
//! `expected.jsonl` beside each has commands, and what the broker that wrote it answered. `backup-N` is a
//! backup of a broker with users.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tidelog_proto::v1::groups_client::GroupsClient;
use tidelog_proto::v1::log_client::LogClient;
use tidelog_proto::v1::transactions_client::TransactionsClient;
use tidelog_proto::v1::*;

use crate::access::{locked, password_of};
use crate::cli::Shell;
use crate::harness::{Broker, eventually};

const QUESTIONS: &[&str] = &[
    "topic list",
    "consume orders -p 0 -e",
    "consume orders -p 1 -e",
    "consume clicks -e",
    "consume users -e",
    "consume ledger -e",
    "consume ledger -e --uncommitted",
    "topic describe orders",
    "topic describe ledger",
    "group describe billing",
    "group describe audit",
    "txn describe teller",
];

/// Fields that depend on when the question is asked.
const PASSING: &[&str] = &["lag_ms", "open_ms", "expires_in_ms", "away", "address"];

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name)
}

pub fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy(&from, &to) } else { fs::copy(from, to).map(drop).unwrap() }
    }
}

/// A broker on a copy of a fixture's data folder.
pub fn broker_on(name: &str) -> Broker {
    let mut broker = Broker::start();
    broker.terminate();
    fs::remove_dir_all(broker.data_dir()).unwrap();
    copy(&fixture(name).join("data"), &broker.data_dir());
    broker.ok("log verify --data-dir data");
    broker.restart();
    broker
}

/// Keeps the data folder of a broker that has stopped.
pub fn save(broker: &Broker, name: &str) {
    broker.ok("log verify --data-dir data");
    fs::remove_file(broker.data_dir().join("lock")).unwrap();
    fs::create_dir(fixture(name)).expect("a fixture is never written again");
    copy(&broker.data_dir(), &fixture(name).join("data"));
}

fn ask(broker: &Broker, command: &str) -> Value {
    broker.sh(command).arg("--json").run().json_lines().into()
}

/// Whether `actual` has all that is `expected`. Later versions may add fields, and take less disk.
fn includes(actual: &Value, expected: &Value, ignored: &[&str]) -> bool {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(name, value)| match &**name {
                name if PASSING.contains(&name) || ignored.contains(&name) => true,
                "bytes" => actual[name].as_u64().is_some_and(|bytes| Some(bytes) <= value.as_u64()),
                _ => includes(&actual[name], value, ignored),
            })
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len()
                && actual.iter().zip(expected).all(|(a, b)| includes(a, b, ignored))
        }
        _ => actual == expected,
    }
}

#[tokio::test]
async fn a_folder_in_format_1_is_opened_whole() {
    check_folder("format-1").await;
}

#[tokio::test]
async fn a_folder_in_format_2_is_opened_whole() {
    check_folder("format-2").await;
}

async fn check_folder(name: &str) {
    let mut broker = broker_on(name);
    assert_answers(&broker, name, &[]);
    commit_open_transaction(&broker).await;
    broker.terminate();
    broker.ok("log verify --data-dir data");
}

/// Asserts that `broker` answers as the one that wrote the fixture did, apart from the `ignored` fields.
pub fn assert_answers(broker: &Broker, name: &str, ignored: &[&str]) {
    let expected = fs::read_to_string(fixture(name).join("expected.jsonl")).unwrap();
    assert_eq!(expected.lines().count(), QUESTIONS.len());
    for line in expected.lines() {
        let [command, answer]: [Value; 2] = serde_json::from_str(line).unwrap();
        let actual = ask(broker, command.as_str().unwrap());
        assert!(
            includes(&actual, &answer, ignored),
            "{command} gives\n{actual}\nand not\n{answer}"
        );
    }
}

/// A fixture's open transaction can still commit, and its bookmark with it.
pub async fn commit_open_transaction(broker: &Broker) {
    let teller = broker.json("txn describe teller");
    let transaction = Some(Transaction {
        id: "teller".into(),
        producer_id: teller["producer_id"].as_str().unwrap().parse().unwrap(),
        number: teller["number"].as_u64().unwrap(),
        producer_epoch: teller["producer_epoch"].as_i64().unwrap().try_into().unwrap(),
    });
    let mut transactions = TransactionsClient::connect(broker.url()).await.unwrap();
    transactions
        .end_transaction(EndTransactionRequest { transaction, commit: true })
        .await
        .unwrap();
    assert_eq!(broker.ok("consume ledger -e"), "committed\nopen\nbehind\n");
    assert_eq!(broker.committed("billing")[0], 4);
}

#[test]
fn a_backup_in_format_1_is_restored_with_its_accounts() {
    check_backup("backup-1");
}

#[test]
fn a_backup_in_format_2_is_restored_with_its_accounts() {
    check_backup("backup-2");
}

fn check_backup(name: &str) {
    let (mut broker, saved) = (Broker::start(), fixture(name));
    broker.terminate();
    fs::remove_dir_all(broker.data_dir()).unwrap();
    copy(&saved.join("backup"), &broker.folder().join("backup"));
    broker.ok("restore --from backup --data-dir data");
    broker.restart();

    let token = fs::read_to_string(saved.join("token")).unwrap();
    let as_ann = |line| broker.sh(line).env("TIDELOG_TOKEN", token.trim()).run();
    assert_eq!(as_ann("consume orders -e").success(), "tea\n");
    as_ann("topic create other").failure(1);
    broker.set_variable("TIDELOG_USER", "root");
    broker.set_variable("TIDELOG_PASSWORD", &password_of("root"));
    assert_eq!(broker.json("user list")[0]["fetch_rate"], 1 << 20);
}

#[test]
#[ignore = "writes the fixture, which is done once for each format"]
fn write_the_backup() {
    let (broker, saved) = (locked(&[]), fixture("backup-2"));
    fs::create_dir(&saved).expect("a fixture is never written again");
    broker.ok("topic create orders -p 1 --ttl none");
    broker.sh("produce orders").stdin("tea\n").run().success();
    broker.ok("acl grant ann read --topic ord*");
    broker.ok("user alter ann --fetch-rate 1MiB");
    fs::write(saved.join("token"), broker.ok("token create ann")).unwrap();
    broker.sh("backup --to").arg(saved.join("backup")).run().success();
}

/// Writes a record in a transaction of the id `teller`, and leaves that open.
async fn begin(broker: &Broker, value: &'static str) -> Option<Transaction> {
    let mut transactions = TransactionsClient::connect(broker.url()).await.unwrap();
    let request = AcquireIdRequest { id: "teller".into(), timeout_ms: 900_000 };
    let transaction = transactions.acquire_id(request).await.unwrap().into_inner().next;
    let request = ProduceRequest {
        topic: "ledger".into(),
        records: vec![Record { value: Some(value.into()), ..Record::default() }],
        transaction: transaction.clone(),
        ..ProduceRequest::default()
    };
    LogClient::connect(broker.url()).await.unwrap().produce(request).await.unwrap();
    transaction
}

/// The command line's producer is an idempotent one.
fn write_topics(broker: &Broker) {
    let produce = |line: &str, input: &str| drop(broker.sh(line).stdin(input).run().success());
    for codec in ["none", "lz4", "zstd", "snappy", "gzip"] {
        produce(&format!("produce orders -p 0 -z {codec}"), &format!("{}\n", codec.repeat(40)));
    }
    let headers = json!([{"key": "source", "value": "web"}, {"key": "flag", "value": null}]);
    broker.put(
        "orders",
        [
            json!({"partition": 0, "key": "alice", "value": "tea", "headers": headers}),
            json!({"partition": 0, "key": null, "value": null, "event_time": 1000}),
            json!({"partition": 0, "key": "", "value_base64": "/wA="}),
        ],
    );
    broker.put_numbers("orders", 1, 0..6);
    broker.ok("topic trim orders -p 1 --before 4 --yes");
    produce("produce clicks", "home\ncart\n");
    produce("produce users -K : -Z", "alice:1\nbob:1\nalice:2\ncarol:1\nbob:\n");
    broker.ok("topic compact users");
}

#[tokio::test]
#[ignore = "writes the fixture, which is done once for each format"]
async fn write_the_fixture() {
    let mut broker = Broker::start_with(&["data.reserve=0", "data.journal_bytes=64KiB"]);
    for topic in [
        "orders -p 2 --ttl none",
        "clicks -p 1 --ttl none -c durability=async",
        "users -p 1 --compact -c delete.retention.ms=36500d",
        "ledger -p 1 --ttl none",
    ] {
        broker.ok(&format!("topic create {topic}"));
    }
    broker.sh("produce ledger --atomic").stdin("committed\n").run().success();
    begin(&broker, "aborted").await;
    broker.ok("txn abort teller");
    // A sealed segment with an abort has an index.
    broker.terminate();
    broker.restart();
    write_topics(&broker);
    broker.ok("group seek billing orders -p 0 --to 2");
    let member = broker.sh("consume clicks -g audit --static-id one --session-timeout 10m").spawn();
    eventually("the member has committed", || broker.committed("audit") == [2]);
    drop(member);

    // Whatever comes after this copy of the checkpoint is a tail.
    let checkpoint = fs::read(broker.data_dir().join("checkpoint")).unwrap();
    let request = CommitRequest {
        group: "billing".into(),
        bookmarks: vec![Bookmark { topic: "orders".into(), offset: 4, ..Bookmark::default() }],
        transaction: begin(&broker, "open").await,
        ..CommitRequest::default()
    };
    GroupsClient::connect(broker.url()).await.unwrap().commit(request).await.unwrap();
    broker.sh("produce ledger").stdin("behind\n").run().success();
    broker.put_numbers("orders", 0, 0..2);

    let answers = QUESTIONS.iter().map(|it| format!("{}\n", json!([it, ask(&broker, it)])));
    let answers: String = answers.collect();
    broker.kill();
    fs::write(broker.data_dir().join("checkpoint"), checkpoint).unwrap();
    save(&broker, "format-2");
    fs::write(fixture("format-2").join("expected.jsonl"), answers).unwrap();
}
