//! Routes, with the test in the place of the nodes. No address is ever connected to.

use super::*;

const ADDRESSES: [&str; 3] = ["one:1", "two:1", "three:1"];

/// What `node` says of a cluster of three nodes, in which topic `t` has these leaders.
fn answer(node: u32, version: u64, down: &[u32], leaders: &[u32]) -> v1::GetClusterResponse {
    let nodes = (1..).zip(ADDRESSES).map(|(id, address)| {
        let state = if down.contains(&id) { v1::NodeState::Down } else { v1::NodeState::Up };
        v1::Node { id, grpc: address.into(), state: state.into(), ..Default::default() }
    });
    let topics = vec![v1::TopicLeaders { name: "t".into(), leaders: leaders.into() }];
    let (id, nodes) = ("cluster".into(), nodes.collect());
    v1::GetClusterResponse { id, node, version, nodes, topics, ..Default::default() }
}

fn hear(routes: &mut Routes, answer: v1::GetClusterResponse) -> bool {
    let topics = routes.topics_older_than(&answer);
    routes.learn(ADDRESSES[answer.node as usize - 1], &topics, answer, Instant::now())
}

/// The routes of a client that was given the first address, and has heard from these nodes.
fn heard_from(nodes: &[u32]) -> Routes {
    let first = Transport::new(ADDRESSES[0], None, None).unwrap();
    let mut routes = Routes::new(&first, &[], answer(1, 1, &[], &[]));
    routes.track("t");
    nodes.iter().for_each(|&node| _ = hear(&mut routes, answer(node, 1, &[], &[1, 2, 3])));
    routes
}

fn route(routes: &Routes, partition: u32) -> String {
    let Route { transport, is_direct } = routes.route("t", partition);
    format!("{} {}", if is_direct { "to" } else { "through" }, transport.address)
}

fn probes(routes: &mut Routes, now: Instant) -> Vec<String> {
    routes.start_probes(now).iter().map(|it| it.address.to_string()).collect()
}

#[tokio::test]
async fn an_advertised_address_is_used_only_once_it_has_answered_for_this_cluster() {
    let mut routes = heard_from(&[1, 2]);
    assert_eq!([0, 1, 2].map(|it| route(&routes, it)), ["to one:1", "to two:1", "through one:1"]);
    let stranger = v1::GetClusterResponse { id: "other".into(), ..answer(3, 9, &[1], &[3, 3, 3]) };
    assert!(!hear(&mut routes, stranger));
    assert_eq!([0, 2].map(|it| route(&routes, it)), ["to one:1", "through one:1"]);
    assert!(hear(&mut routes, answer(3, 1, &[], &[1, 2, 3])));
    assert_eq!(route(&routes, 2), "to three:1");
}

#[tokio::test]
async fn a_failed_address_is_avoided_but_what_waits_for_it_goes_on_waiting() {
    let mut routes = heard_from(&[1, 2, 3]);
    assert!(routes.instead_of("one:1").is_none());
    assert!(routes.failed("one:1", Instant::now()));
    assert_eq!(&*routes.instead_of("one:1").unwrap().address, "two:1");
    assert_eq!((&*route(&routes, 0), routes.is_lost("one:1")), ("through two:1", false));
}

#[tokio::test]
async fn a_node_that_another_reports_down_is_lost_and_an_older_answer_does_not_revive_it() {
    let mut routes = heard_from(&[1, 2, 3]);
    hear(&mut routes, answer(2, 2, &[1], &[3, 2, 3]));
    hear(&mut routes, answer(1, 1, &[], &[1, 2, 3]));
    assert_eq!(ADDRESSES.map(|it| routes.is_lost(it)), [true, false, false]);
    assert_eq!(route(&routes, 0), "to three:1");
}

#[tokio::test]
async fn a_silent_node_is_lost_only_while_there_is_another_to_turn_to() {
    let mut routes = heard_from(&[1]);
    routes.timed_out("one:1", Instant::now());
    assert!(!routes.is_lost("one:1"));
    hear(&mut routes, answer(2, 1, &[], &[1, 2, 3]));
    assert!(routes.is_lost("one:1"));
}

#[tokio::test]
async fn a_node_that_is_cut_off_is_avoided() {
    let mut routes = heard_from(&[1, 2]);
    hear(&mut routes, v1::GetClusterResponse { cut_off: true, ..answer(1, 1, &[], &[1, 2, 3]) });
    assert_eq!(route(&routes, 0), "through two:1");
}

#[tokio::test]
async fn a_leader_gets_a_new_partition_only_once_it_knows_of_it() {
    let mut routes = heard_from(&[1, 2, 3]);
    hear(&mut routes, answer(1, 2, &[], &[1, 2, 3, 2]));
    assert_eq!(route(&routes, 3), "through one:1");
    hear(&mut routes, answer(2, 2, &[], &[1, 2, 3, 2]));
    assert_eq!(route(&routes, 3), "to two:1");
}

#[tokio::test]
async fn when_all_have_failed_those_that_have_answered_take_turns() {
    let (mut routes, now) = (heard_from(&[1, 2]), Instant::now());
    let tried = [0, 1, 2, 3].map(|second| {
        let address = Arc::clone(&routes.route("other", 0).transport.address);
        routes.failed(&address, now + Duration::from_secs(second));
        address.to_string()
    });
    assert_eq!(tried, ["one:1", "two:1", "one:1", "two:1"]);
}

#[tokio::test]
async fn probes_take_turns_and_pass_over_a_node_that_has_not_answered_its_last() {
    let (mut routes, now) = (heard_from(&[1, 2, 3]), Instant::now());
    let probed = [0, 1, 2, 3, 4].map(|round| {
        let probed = probes(&mut routes, now + Duration::from_millis(round)).join(" ");
        ADDRESSES[1..].iter().for_each(|it| routes.end_probe(it));
        probed
    });
    assert_eq!(probed, ["one:1", "two:1", "three:1", "two:1", "three:1"]);
}

#[tokio::test]
async fn leaders_are_asked_for_only_after_a_change_and_while_the_topic_is_in_use() {
    let mut routes = heard_from(&[1]);
    let asked = |routes: &Routes, version| routes.topics_older_than(&answer(1, version, &[], &[]));
    assert_eq!((asked(&routes, 1).len(), asked(&routes, 2).len()), (0, 1));
    routes.release("t");
    assert_eq!(asked(&routes, 2).len(), 0);
}
