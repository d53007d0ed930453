//! The processes of a cluster. A test names a node by its index, which, unlike its id, never changes.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::ops::{Deref, DerefMut, Index, IndexMut};

use kafka_protocol::messages::FindCoordinatorRequest;
use rustix::process::Signal;

use super::*;
use crate::access::password_of;
use crate::harness::{Broker, Command, Http, Output, own_loopback_ip};
use crate::kafka::client::Client;

pub const SECRET: &str = "what the nodes of these tests share";

/// A broker with a peer port. It has a loopback address of its own, and keeps its ports over restarts.
pub struct Node {
    broker: Broker,
    pub peer: SocketAddr,
    /// A port of its address on which nothing listens.
    pub closed_port: SocketAddr,
    /// Whether it has been started, and neither ended nor frozen since.
    is_running: bool,
    has_root: bool,
}

impl Deref for Node {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.broker
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Broker {
        &mut self.broker
    }
}

impl Node {
    /// A node that has the secret, but no seeds yet.
    pub fn unstarted() -> Node {
        let ip = own_loopback_ip();
        let sockets = [(); 5].map(|()| TcpListener::bind((ip, 0)).unwrap());
        let [grpc, kafka, http, peer, closed_port] = sockets.map(|it| it.local_addr().unwrap());
        let mut broker = Broker::unstarted(grpc);
        let level = std::env::var("E2E_LOG_LEVEL").unwrap_or("info".into());
        let secret_file = broker.folder().join("secret");
        broker.configure(&[
            &format!("kafka.listen={kafka}"),
            &format!("http.listen={http}"),
            &format!("cluster.peer={peer}"),
            &format!("cluster.secret_file={}", secret_file.display()),
            &format!("log.level={level}"),
        ]);
        let node = Node { broker, peer, closed_port, is_running: false, has_root: false };
        node.set_secret(SECRET);
        node
    }

    pub fn set_secret(&self, secret: &str) {
        fs::write(self.folder().join("secret"), secret).unwrap();
    }

    pub fn set_seeds(&mut self, seeds: &[SocketAddr]) {
        let seeds = Vec::from_iter(seeds.iter().map(SocketAddr::to_string)).join(",");
        self.configure(&[&format!("cluster.seeds={seeds}")]);
    }

    /// Starts a process, and does not wait for it to serve.
    pub fn launch(&mut self) {
        self.broker.launch();
        self.is_running = true;
    }

    /// Starts a process and waits until it serves, which takes a majority of the nodes.
    #[track_caller]
    pub fn start(&mut self) {
        self.launch();
        self.process().listening_address();
    }

    #[track_caller]
    pub fn kill(&mut self) {
        assert!(!self.process().has_exited(), "the node had ended by itself");
        self.broker.kill();
        self.is_running = false;
    }

    #[track_caller]
    pub fn terminate(&mut self) {
        self.broker.terminate();
        self.is_running = false;
    }

    /// Waits until the process ends by itself.
    pub fn wait_for_exit(&mut self) -> Output {
        self.is_running = false;
        self.process().wait()
    }

    pub fn freeze(&mut self) {
        self.process().signal(Signal::STOP);
        self.is_running = false;
    }

    pub fn thaw(&mut self) {
        self.process().signal(Signal::CONT);
        self.is_running = true;
    }

    /// Makes its later commands and HTTP requests log in as `root`.
    pub fn log_in_as_root(&mut self) {
        self.set_variable("TIDELOG_USER", "root");
        self.set_variable("TIDELOG_PASSWORD", &password_of("root"));
        self.has_root = true;
    }

    #[track_caller]
    pub fn http(&self) -> Http {
        let http = Http::of(self);
        if self.has_root { http.with_password("root", &password_of("root")) } else { http }
    }

    /// The cluster as this node knows it. HTTP is used for polling, since it starts no process.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.http().get("/v1/cluster").json()
    }

    #[track_caller]
    pub fn wait_for_log(&self, words: &str) {
        eventually(&format!("the log says {words:?}"), || self.log().contains(words));
    }

    fn is_controller(&mut self) -> bool {
        let log = self.process().stderr();
        log.rfind("is now the controller") > log.rfind("is no longer the controller")
    }
}

/// The key types of Kafka's FindCoordinator.
#[derive(Clone, Copy, Debug)]
pub enum Coordinator {
    Groups = 0,
    Transactions = 1,
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub seeds: Vec<SocketAddr>,
}

impl Index<usize> for Cluster {
    type Output = Node;

    fn index(&self, index: usize) -> &Node {
        &self.nodes[index]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, index: usize) -> &mut Node {
        &mut self.nodes[index]
    }
}

/// Its commands are given the addresses of all nodes, including those that are down.
impl Shell for Cluster {
    fn sh(&self, line: &str) -> Command {
        self[0].sh(line).env("TIDELOG_BROKER", self.addresses())
    }
}

impl Cluster {
    /// Three nodes that serve.
    #[track_caller]
    pub fn start() -> Cluster {
        Cluster::start_of(3)
    }

    #[track_caller]
    pub fn start_of(count: usize) -> Cluster {
        Cluster::start_with(count, &[])
    }

    /// Nodes that are all seeds. The first has the lowest address, and so is the one to form the cluster.
    pub fn unstarted(count: usize) -> Cluster {
        let mut nodes = Vec::from_iter((0..count).map(|_| Node::unstarted()));
        nodes.sort_by_key(|node| node.peer.to_string());
        let seeds = Vec::from_iter(nodes.iter().map(|node| node.peer));
        nodes.iter_mut().for_each(|node| node.set_seeds(&seeds));
        Cluster { nodes, seeds }
    }

    /// Like [`Cluster::start_of`], with these settings on every node.
    #[track_caller]
    pub fn start_with(count: usize, settings: &[&str]) -> Cluster {
        let mut cluster = Cluster::unstarted(count);
        cluster.nodes.iter_mut().for_each(|node| node.configure(settings));
        cluster.start_the_rest();
        cluster
    }

    /// Adds a node that is no seed, and does not start it.
    pub fn add_node(&mut self) -> &mut Node {
        let mut node = Node::unstarted();
        node.set_seeds(&self.seeds);
        self.nodes.push(node);
        self.nodes.last_mut().unwrap()
    }

    /// Starts every node that is not running, and waits until the cluster is whole.
    #[track_caller]
    pub fn start_the_rest(&mut self) {
        self.nodes.iter_mut().filter(|node| !node.is_running).for_each(Node::launch);
        for node in &mut self.nodes {
            node.process().listening_address();
        }
        self.wait_until_whole();
    }

    /// Waits until every node says that all are up, with every copy in sync and every vote given.
    #[track_caller]
    pub fn wait_until_whole(&self) {
        let is_whole = |status: Value| {
            let up = items(&status["nodes"]).iter().map(|node| node["state"] == "up");
            up.eq(self.nodes.iter().map(|_| true))
                && status["under_replicated"] == 0
                && status["leaderless"] == 0
                && status["cut_off"] == false
        };
        eventually("the cluster is whole", || self.nodes.iter().map(Node::status).all(is_whole));
    }

    /// Waits until the running nodes know that the node at `index` is down.
    #[track_caller]
    pub fn wait_until_down(&self, index: usize) {
        eventually("the node is known to be down", || {
            self.running().all(|node| self.entry(&node.status(), index)["state"] == "down")
        });
    }

    /// Kills a node, and waits until the others know.
    #[track_caller]
    pub fn lose(&mut self, index: usize) {
        self[index].kill();
        self.wait_until_down(index);
    }

    pub fn addresses(&self) -> String {
        Vec::from_iter(self.nodes.iter().map(|node| node.address().to_string())).join(",")
    }

    pub fn running(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_running)
    }

    fn any(&self) -> &Node {
        self.running().next().expect("a node runs")
    }

    /// What a status says of the node at `index`.
    #[track_caller]
    pub fn entry(&self, status: &Value, index: usize) -> Value {
        let peer = self[index].peer.to_string();
        items(&status["nodes"]).iter().find(|node| node["peer"] == peer).unwrap().clone()
    }

    /// One field of every node, in the order of their ids.
    #[track_caller]
    pub fn counts(&self, field: &str) -> Vec<u64> {
        items(&self.any().status()["nodes"]).iter().map(|it| it[field].as_u64().unwrap()).collect()
    }

    /// The id that the node at `index` has now.
    #[track_caller]
    pub fn id_of(&self, index: usize) -> Value {
        self.entry(&self.any().status(), index)["id"].take()
    }

    #[track_caller]
    pub fn index_of(&self, id: &Value) -> usize {
        let status = self.any().status();
        let index = (0..self.nodes.len()).find(|index| self.entry(&status, *index)["id"] == *id);
        index.unwrap_or_else(|| panic!("no node has the id {id}: {status}"))
    }

    /// A topic's partitions, as `topic describe` gives them.
    #[track_caller]
    pub fn partitions(&self, topic: &str) -> Vec<Value> {
        items(&self.any().http().get(&format!("/v1/topics/{topic}")).json()["partitions"]).to_vec()
    }

    /// The node that leads a topic's first partition.
    #[track_caller]
    pub fn leader(&self, topic: &str) -> usize {
        self.index_of(&eventually("the partition has a leader", || {
            Some(self.partitions(topic)[0]["leader"].take()).filter(|id| !id.is_null())
        }))
    }

    /// The node that the log says is the controller.
    #[track_caller]
    pub fn controller(&mut self) -> usize {
        eventually("one node is the controller", || {
            let nodes = self.nodes.iter_mut().enumerate().filter(|(_, node)| node.is_running);
            let claims = nodes.filter_map(|(index, node)| node.is_controller().then_some(index));
            match Vec::from_iter(claims)[..] {
                [only] => Some(only),
                _ => None,
            }
        })
    }

    #[track_caller]
    pub fn coordinator(&self, which: Coordinator) -> usize {
        let request = FindCoordinatorRequest::default().with_key_type(which as i8);
        let mut client = Client::of(self.any());
        self.index_of(&eventually("a node is the coordinator", || {
            let reply = client.ask_in(3, &request);
            (reply.error_code == 0).then(|| json!(reply.node_id.0))
        }))
    }
}
