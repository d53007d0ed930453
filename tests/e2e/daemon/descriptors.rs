//! A broker that may open few files.

use std::net::TcpStream;

use tidelog_client::{Client, NewRecord, NewTopic};

use crate::harness::{Command, binary, eventually};

/// More than can have their files open at once.
const PARTITIONS: u32 = 100;

#[test]
fn idle_connections_are_refused_before_the_logs_run_out_of_files() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"ulimit -n 256 && exec "$0" serve --set log.format=json \
        --grpc localhost:0 --kafka off --http off --data-dir data"#;
    let serve = Command::of("sh", &["-c", script]).arg(binary()).current_dir(folder.path());
    let mut broker = serve.spawn();
    let address = broker.listening_address();

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = runtime.block_on(Client::builder(address.to_string()).connect()).unwrap();
    let create = |name: &str| {
        let topic = NewTopic::new(name).partitions(PARTITIONS);
        runtime.block_on(client.admin().create_topic(topic)).unwrap();
    };
    let producer = runtime.block_on(async { client.producer() });
    let write = |topic: &str| {
        runtime.block_on(async {
            for partition in 0..PARTITIONS {
                producer.send(NewRecord::new(topic).partition(partition)).await.unwrap();
            }
            producer.flush().await.unwrap();
        });
    };
    create("before");
    write("before");

    let _idle = Vec::from_iter((0..400).map(|_| TcpStream::connect(address).unwrap()));
    eventually("some are refused", || broker.stderr().contains("because limits.connections is"));
    create("after");
    write("after");
    write("before");
    assert!(!broker.stderr().contains("Too many open files"), "{}", broker.stderr());
}
