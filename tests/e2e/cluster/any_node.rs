//! A client that knows one node can do everything, wherever the leaders and the coordinators are.

use tidelog_proto::v1::log_client::LogClient;
use tidelog_proto::v1::{FetchRequest, ProduceRequest, Record};
use tidelog_protocol::{Error, ErrorKind};

use super::*;
use crate::harness::Broker;

/// Each node leads one of a topic's partitions.
const PARTITIONS: u32 = 3;

#[tokio::test]
async fn every_node_serves_everything() {
    use_each_node(&Cluster::start(), 3).await;
}

/// No client can follow these nodes' directions to a leader, so a node has to forward all that it lacks.
#[tokio::test]
async fn every_node_forwards_what_it_has_no_copy_of() {
    let mut cluster = Cluster::unstarted(3);
    for node in &mut cluster.nodes {
        let advertised = format!("grpc.advertised={}", node.closed_port);
        node.configure(&[&advertised]);
    }
    cluster.start_the_rest();
    use_each_node(&cluster, 1).await;
}

async fn use_each_node(cluster: &Cluster, copies: u32) {
    for (index, node) in cluster.nodes.iter().enumerate() {
        let topic = format!("t{index}");
        node.ok(&format!("topic create {topic} -p {PARTITIONS} -r {copies} --compact"));
        assert!(items(&node.status()["nodes"]).iter().all(|it| it["leaders"] == index + 1));
        let record = |n: u32| json!({"partition": n % PARTITIONS, "key": format!("k{n}"), "value": n.to_string()});
        node.put(&topic, (0..9).map(record));
        query(node, &topic);
        use_group(node, &topic);
        use_http(node, &topic);
        use_transactions(node, &topic);
        use_stub(node, &topic).await;
    }
}

fn sorted(text: String) -> String {
    let mut lines = Vec::from_iter(text.split_inclusive('\n'));
    lines.sort();
    lines.concat()
}

fn query(node: &Broker, topic: &str) {
    assert_eq!(sorted(node.ok(&format!("consume {topic} -e"))), lines(0..9));
    assert_eq!(sorted(node.ok(&format!("consume {topic} -e -o -1"))), lines(6..9));
    assert_eq!(sorted(node.ok(&format!("consume {topic} -e --filter key<'k4'"))), lines(0..4));
    for n in 0..PARTITIONS {
        assert_eq!(node.ok(&format!("get {topic} k{n}")), format!("{n}\n"));
    }
    assert_eq!(node.json(&format!("topic describe {topic}"))["records"], 9);
    let windows = node.sh(&format!("window {topic} --count 9 -e --json")).run().json_lines();
    assert_eq!(windows.iter().map(|it| it["count"].as_u64().unwrap()).sum::<u64>(), 9);
}

/// The group has the topic's name.
fn use_group(node: &Broker, topic: &str) {
    let lag = || node.json(&format!("group describe {topic}"))["lag"].take();
    assert_eq!(sorted(node.ok(&format!("consume {topic} -g {topic} -e"))), lines(0..9));
    assert_eq!((node.committed(topic), lag()), (vec![3, 3, 3], json!(0)));
    node.ok(&format!("group seek {topic} {topic} --to -2"));
    assert_eq!((node.committed(topic), lag()), (vec![1, 1, 1], json!(6)));
    assert_eq!(node.json("status")["worst_lag"]["group"], topic);
    assert_eq!(sorted(node.ok(&format!("consume {topic} -g {topic} --peek -e"))), lines(3..9));
    assert_eq!(node.json("group list")[0]["name"], topic);
}

fn use_http(node: &Node, topic: &str) {
    let http = node.http().with("content-type", "application/json");
    let (records, group) = (format!("/v1/topics/{topic}/records"), format!("/v1/groups/{topic}"));
    let page = http.get(&format!("{records}?group={topic}")).json();
    let values =
        items(&page["records"]).iter().map(|it| format!("{}\n", it["value"].as_str().unwrap()));
    assert_eq!(sorted(values.collect()), lines(3..9));
    http.post(&format!("{group}/bookmarks"), json!({"cursor": page["cursor"]})).json();
    let described = http.get(&group).json();
    assert_eq!(Vec::from_iter(items(&described["offsets"]).iter().map(|it| &it["lag"])), [0, 0, 0]);

    let mut events = http.get(&format!("/v1/topics/{topic}/events?from=end"));
    assert_eq!(events.event().unwrap().0, "position");
    for partition in 0..PARTITIONS {
        let record = json!({"partition": partition, "key": "web", "value": partition.to_string()});
        assert_eq!(http.post(&records, &record).json()["records"][0]["offset"], 3);
        assert_eq!(events.event().unwrap().2["value"], record["value"]);
    }
    assert_eq!(http.get(&format!("/v1/topics/{topic}/latest?key=k1")).json()["value"], "1");
    http.post(&format!("{group}/seek"), json!({"topic": topic, "to": "start"})).json();
    assert_eq!(node.committed(topic), [0, 0, 0]);
    node.ok(&format!("group delete {topic} --yes"));
    http.get(&group).failure(404);
}

fn use_transactions(node: &Broker, topic: &str) {
    let input = |value: &str| {
        let record = |n| format!("{}\n", json!({"partition": n, "key": value, "value": value}));
        String::from_iter((0..PARTITIONS).map(record))
    };
    let produce = || node.sh(&format!("produce {topic} --format records --atomic --txn-id x"));
    let newest = |flags| node.ok(&format!("consume {topic} -o 4 -e{flags}"));
    let mut open = produce().spawn();
    open.write(input("aborted"));
    eventually("it has written", || newest(" --uncommitted") == "aborted\n".repeat(3));
    assert_eq!(items(&node.json("txn describe x")["partitions"]).len(), 3);
    assert_eq!(node.json(&format!("topic describe {topic}"))["partitions"][0]["held_by"], "x");
    node.ok("txn abort x");
    open.wait().failure(1);
    produce().stdin(input("committed")).run().success();
    assert_eq!(newest(""), "committed\n".repeat(3));
}

async fn use_stub(node: &Broker, topic: &str) {
    let mut log = LogClient::connect(node.url()).await.unwrap();
    let record = |key: u32| Record {
        key: Some(format!("stub {key}").into()),
        value: Some("stub".into()),
        ..Record::default()
    };
    // These keys are spread over all partitions.
    let records = (0..30).map(record).collect();
    let request = ProduceRequest { topic: topic.into(), records, ..ProduceRequest::default() };
    let appended = log.produce(request).await.unwrap().into_inner().appended;
    assert_eq!(appended.len(), PARTITIONS as usize);
    let mut count = 0;
    for partition in 0..PARTITIONS {
        let filter = "key.startsWith('stub')".into();
        let request = FetchRequest { topic: topic.into(), partition, filter, ..Default::default() };
        count += log.fetch(request).await.unwrap().into_inner().records.len();
    }
    assert_eq!(count, 30);
}

/// Each node leads one partition, so two of these streams are passed on, many requests at a time.
#[tokio::test]
async fn stream_through_any_node_keeps_its_order_and_stops_at_a_refusal() {
    const REFUSED: usize = 700;
    const RESUMED: usize = 710;
    let cluster = Cluster::start();
    let node = &cluster.nodes[0];
    node.ok(&format!("topic create t -p {PARTITIONS} --compact"));
    let mut log = LogClient::connect(node.url()).await.unwrap();
    for partition in 0..PARTITIONS {
        let request = move |n: usize| {
            // A compacted topic refuses a record without a key.
            let key = (n != REFUSED).then(|| n.to_string().into());
            let record = Record { key, value: Some(n.to_string().into()), ..Record::default() };
            ProduceRequest {
                topic: "t".into(),
                partition: Some(partition),
                records: vec![record],
                resume: n == RESUMED,
                ..ProduceRequest::default()
            }
        };
        let requests = tokio_stream::iter((0..1000).map(request));
        let mut replies = log.produce_stream(requests).await.unwrap().into_inner();
        let mut stored = Vec::new();
        for n in 0..1000 {
            let reply = replies.message().await.unwrap().unwrap();
            match reply.error.map(|it| Error::from(it).kind()) {
                None => {
                    assert_eq!(reply.appended[0].base_offset, stored.len() as u64);
                    stored.push(n);
                }
                Some(kind) => assert_eq!(kind == ErrorKind::EarlierBatchRefused, n != REFUSED),
            }
        }
        assert_eq!(stored, Vec::from_iter((0..REFUSED).chain(RESUMED..1000)));
        let values = String::from_iter(stored.iter().map(|n| format!("{n}\n")));
        assert_eq!(node.ok(&format!("consume t -p {partition} -e")), values);
    }
}
