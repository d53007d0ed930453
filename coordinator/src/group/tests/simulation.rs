//! Model members and the coordinator, with a network that loses, repeats, delays and reorders.
//!
//! A failure prints its seed. `SIMULATION_SEEDS=FROM..TO` runs other seeds.

use fastrand::Rng;

use super::model::{Assignment, Model, Reply, Request};
use super::*;

const STEP_MS: u64 = 25;
const FAULTY_STEPS: usize = 600;
/// Enough for the longest delay, and then the longest timeout, several times over.
const CALM_STEPS: usize = 400;
const MAX_DELAY_MS: u64 = 2500;
const MAX_MEMBERS: usize = 8;
const TOPICS: [&str; 4] = ["a1", "a2", "b1", "b2"];
const SUBSCRIPTIONS: [&[&str]; 6] =
    [&[".*"], &["a.*"], &["a1"], &["a1", "b1"], &["b.*", "a2"], &["b2"]];

#[derive(Clone)]
struct Packet {
    member: String,
    /// When the member made the call.
    sent: Duration,
    body: Body,
}

#[derive(Clone)]
enum Body {
    Request(Request),
    Reply(Reply),
}

struct World {
    seed: u64,
    rng: Rng,
    is_faulty: bool,
    coordinator: Coordinator,
    down_until: Duration,
    members: BTreeMap<String, Model>,
    started: usize,
    /// Each with the time at which it arrives.
    network: Vec<(Duration, Packet)>,
    /// For each partition, the newest lease that was sent to anyone, and to whom.
    newest: BTreeMap<LogId, (u64, String)>,
    /// For each partition, the highest lease that a forced seek has overruled.
    overruled: BTreeMap<LogId, u64>,
    /// What happened at least once.
    seen: BTreeSet<&'static str>,
}

impl World {
    fn new(seed: u64) -> World {
        World {
            seed,
            rng: Rng::with_seed(seed),
            is_faulty: true,
            coordinator: Coordinator::with_topics(&[("a1", 6), ("b1", 3)]),
            down_until: Duration::ZERO,
            members: BTreeMap::new(),
            started: 0,
            network: Vec::new(),
            newest: BTreeMap::new(),
            overruled: BTreeMap::new(),
            seen: BTreeSet::new(),
        }
    }

    fn step(&mut self) {
        self.coordinator.now += Duration::from_millis(STEP_MS);
        let now = self.coordinator.now;
        if self.is_faulty && self.one_in(8) {
            self.disturb();
        }
        if now >= self.down_until && self.one_in(3) {
            self.coordinator.tick_after(0);
        }
        Vec::from_iter(self.members.keys().cloned()).iter().for_each(|id| self.act(id));
        let mut due: Vec<_> = self.network.extract_if(.., |(at, _)| *at <= now).collect();
        self.rng.shuffle(&mut due);
        due.into_iter().for_each(|(_, packet)| self.deliver(packet));
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    fn within(&mut self, ms: u64) -> Duration {
        self.coordinator.now + Duration::from_millis(self.rng.u64(..ms))
    }

    fn disturb(&mut self) {
        let (topic, later) = (self.rng.choice(TOPICS).unwrap(), self.within(MAX_DELAY_MS));
        match (self.rng.u32(..16), self.rng.choice(self.members.keys()).cloned()) {
            (0, _) => self.coordinator.grow(topic, self.rng.u32(1..5)),
            (1, _) if self.rng.bool() => self.coordinator.delete_topic(topic),
            (2, _) => {
                self.coordinator.restart();
                self.down_until = if self.one_in(4) { later } else { Duration::ZERO };
            }
            (3, _) => self.seek(topic),
            (4, Some(id)) => self.members.get_mut(&id).unwrap().stuck_until = later,
            (5, Some(id)) => self.members.get_mut(&id).unwrap().cut_off_until = later,
            (6..10, Some(id)) => {
                let Model { metadata, .. } = self.members.remove(&id).unwrap();
                let (closes, returns) = (self.rng.bool(), self.rng.bool());
                if closes {
                    self.call(&id, Request::Leave { keep_place: returns });
                }
                if returns {
                    self.start(metadata);
                }
            }
            _ if self.members.len() < MAX_MEMBERS => {
                // In every other run, all subscribe alike.
                let kinds = if self.seed.is_multiple_of(2) { 1 } else { SUBSCRIPTIONS.len() };
                let mut metadata = reader_of(SUBSCRIPTIONS[self.rng.usize(..kinds)]);
                metadata.session_timeout_ms = self.rng.u32(700..1500);
                metadata.release_timeout_ms = self.rng.u32(1000..2000);
                if self.one_in(3) {
                    metadata.static_id = format!("static {}", self.started);
                }
                self.start(metadata);
            }
            _ => {}
        }
    }

    fn start(&mut self, metadata: MemberMetadata) {
        self.started += 1;
        let id = format!("{}-{}", self.rng.lowercase(), self.started);
        self.members.insert(id, Model::new(metadata));
    }

    fn seek(&mut self, topic: &str) {
        let Some(log) = self.rng.choice(self.coordinator.logs(topic)) else { return };
        self.overruled.insert(log, self.coordinator.end);
        self.coordinator.commit_as(Committer::Forced, log).unwrap();
    }

    fn act(&mut self, id: &str) {
        let (now, finishes) = (self.coordinator.now, self.one_in(3));
        let model = self.members.get_mut(id).unwrap();
        let finished = (finishes && now >= model.stuck_until).then(|| model.finishing.pop_first());
        let read = self.rng.choice(&model.reading).map(|(log, lease)| (*log, *lease));
        let call = model.next_call();
        if now < model.cut_off_until {
            return;
        }
        if let Some((log, lease)) = finished.flatten().or(read.filter(|_| self.one_in(8))) {
            self.call(id, Request::Commit { log, lease });
        }
        if self.one_in(4) || !self.is_faulty && now.as_millis().is_multiple_of(200) {
            self.call(id, call);
        }
    }

    fn call(&mut self, id: &str, request: Request) {
        let (member, sent) = (id.to_owned(), self.coordinator.now);
        self.send(Packet { member, sent, body: Body::Request(request) });
    }

    fn send(&mut self, packet: Packet) {
        let copies = if self.is_faulty { [0, 2, 1, 1, 1, 1, 1, 1][self.rng.usize(..8)] } else { 1 };
        for _ in 0..copies {
            let delay = if self.is_faulty && self.one_in(8) { MAX_DELAY_MS } else { 2 * STEP_MS };
            let arrival = self.within(delay);
            self.network.push((arrival, packet.clone()));
        }
    }

    fn deliver(&mut self, Packet { member: id, sent, body }: Packet) {
        let now = self.coordinator.now;
        match body {
            Body::Request(_) if now < self.down_until => {}
            Body::Request(request) => {
                let reply = self.serve(&id, request).unwrap_or_else(|error| {
                    self.seen.insert(match error.kind() {
                        ErrorKind::MemberReplaced => "replaced",
                        _ if error.to_string().contains("in time") => "stuck",
                        _ => "evicted",
                    });
                    Some(Reply::Refused(error.kind()))
                });
                if let Some(reply) = reply {
                    self.send(Packet { member: id, sent, body: Body::Reply(reply) });
                }
            }
            Body::Reply(reply) => {
                let model = self.members.get_mut(&id).filter(|it| now >= it.cut_off_until);
                if model.is_some_and(|model| !model.receive(reply, sent)) {
                    let Model { metadata, .. } = self.members.remove(&id).unwrap();
                    self.call(&id, Request::Leave { keep_place: false });
                    self.start(metadata);
                }
                self.assert_one_believer();
            }
        }
    }

    fn serve(&mut self, id: &str, request: Request) -> Result<Option<Reply>> {
        match request {
            Request::Join(metadata) => {
                let static_id = metadata.static_id.clone();
                self.coordinator.join(id, metadata)?;
                // A dead member's late request looks just like a second copy that starts.
                for (other, model) in &mut self.members {
                    let is_namesake =
                        !static_id.is_empty() && model.metadata.static_id == static_id;
                    model.is_replaced |=
                        is_namesake && self.coordinator.woken.contains(other) && other != id;
                }
                return Ok(Some(Reply::Joined(self.assignment(id))));
            }
            Request::Heartbeat { version, finishing, static_id } => {
                self.coordinator.group().check_not_replaced(id, &static_id)?;
                self.coordinator.heartbeat(id, version, &finishing)?;
                let assignment = Some(self.assignment(id)).filter(|it| it.version != version);
                return Ok(Some(Reply::Alive(assignment)));
            }
            Request::Commit { log, lease } => self.commit(id, log, lease),
            Request::Leave { keep_place } => self.coordinator.leave(id, keep_place),
        }
        Ok(None)
    }

    fn assignment(&mut self, id: &str) -> Assignment {
        let member = self.coordinator.member(id);
        for (log, lease) in member.assigned() {
            let new = (lease, id.to_owned());
            let old = self.newest.insert(log, new.clone());
            assert!(old.is_none_or(|old| old == new || old.0 < lease), "a lease was used again");
        }
        Assignment { version: member.version, leases: member.assigned().collect() }
    }

    fn commit(&mut self, id: &str, log: LogId, lease: u64) {
        let is_stale = lease < self.newest[&log].0 || self.overruled.get(&log) >= Some(&lease);
        let exists = self.coordinator.topics.values().any(|(topic, _)| *topic == log.topic);
        let model = self.members.get(id).filter(|model| exists && !model.is_replaced);
        let now = self.coordinator.now;
        let is_owner = model.is_some_and(|it| it.believed(now).any(|it| it == (&log, &lease)));
        let outcome = self.coordinator.commit(id, log, lease);
        if is_stale {
            assert!(outcome.is_err(), "{id} committed in {log} under the stale lease {lease}");
            self.seen.insert("stale commit");
        } else if is_owner {
            assert_eq!(outcome, Ok(()), "{id} owns {log}");
            self.seen.insert("commit");
        }
    }

    /// Beliefs only shrink between replies, so checking after each one covers every moment.
    fn assert_one_believer(&self) {
        let mut owners = BTreeMap::new();
        for (id, model) in self.members.iter().filter(|(_, model)| !model.is_replaced) {
            for (log, _) in model.believed(self.coordinator.now) {
                let other = owners.insert(log, id);
                assert_eq!(other, None, "{id} believes that it owns {log} too");
            }
        }
    }

    fn assert_settled(&self) {
        let coordinator = &self.coordinator;
        assert!(coordinator.members().map(|(id, _)| id).eq(self.members.keys()), "who is in");
        assert_ne!(coordinator.group().state(), GroupState::Rebalancing);
        let share = |(id, model): (&String, &Model)| {
            assert!(model.finishing.is_empty() && !coordinator.member(id).expects_more());
            let topics = coordinator.topics.keys().filter(|name| model.subscribes_to(name));
            let wants = topics.flat_map(|name| coordinator.logs(name)).collect();
            (wants, model.believed(coordinator.now).map(|(log, _)| *log).collect())
        };
        assert_complete_and_balanced(&Vec::from_iter(self.members.iter().map(share)));
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}, at {:?}", self.seed, self.coordinator.now);
        }
    }
}

#[test]
fn no_partition_has_two_owners_and_the_group_settles_balanced() {
    let chosen = std::env::var("SIMULATION_SEEDS").ok();
    let (from, to) = chosen.as_deref().unwrap_or("0..60").split_once("..").expect("FROM..TO");
    let mut seen = BTreeSet::new();
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        let mut world = World::new(seed);
        (0..FAULTY_STEPS).for_each(|_| world.step());
        world.is_faulty = false;
        (0..CALM_STEPS).for_each(|_| world.step());
        world.assert_settled();
        seen.append(&mut world.seen);
    }
    let all = BTreeSet::from(["commit", "evicted", "replaced", "stale commit", "stuck"]);
    assert!(chosen.is_some() || seen == all, "the runs met only {seen:?}");
}
