//! The controller, the network and the clients of one seed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind::Other;
use std::time::Duration;

use tidelog_config::TopicSettings;
use tidelog_protocol::batch::{Batch, Builder, Producer};
use tidelog_protocol::{Compression, Isolation, Offset, Timestamp};

use super::Event;
use super::model::{Kind, Model, PRODUCERS, Written, read_all};
use super::node::{Node, tolerate};
use crate::disk::sim::{Fault, Sim};
use crate::folder::SyncUrgency;
use crate::log::{Entry, EpochEnd, TransactionOutcome};
use crate::partition::{Following, Role};

const NODES: usize = 3;
const STEPS: usize = 600;
/// As many batches as a producer may have in flight, less the one that it is about to send.
const MAX_IN_FLIGHT: usize = 4;

#[derive(Clone)]
struct Message {
    to: usize,
    epoch: u64,
    body: Body,
}

#[derive(Clone)]
enum Body {
    Assign(Role),
    /// What a follower needs, and how far it has the log.
    Report {
        follower: usize,
        needs: Following,
        end: Offset,
    },
    EpochEnd(EpochEnd),
    Entries {
        entries: Vec<Entry>,
        high_watermark: Offset,
    },
}

/// What the leader of one epoch knows of its followers.
struct Leadership {
    epoch_start: Offset,
    /// The end that each in-sync follower has reported.
    in_sync: BTreeMap<usize, Offset>,
}

/// The bounds within which a node's log has to end, whatever happens to its machine.
#[derive(Default)]
struct Bounds {
    /// Its highest high watermark.
    committed: Offset,
    /// The last epoch in which it has reported an end, and that end.
    reported: (u64, Offset),
    /// Where its log ended after a truncation or a restart, until it is next appended to.
    at_most: Option<Offset>,
}

pub struct Cluster {
    rng: fastrand::Rng,
    is_printed: bool,
    topic: TopicSettings,
    nodes: Vec<Node>,
    bounds: [Bounds; NODES],
    network: Vec<Message>,
    /// The controller's decisions.
    epoch: u64,
    leader: usize,
    in_sync: BTreeSet<usize>,
    leaderships: BTreeMap<u64, Leadership>,
    model: Model,
    serial: u32,
    events: Vec<Event>,
}

impl Cluster {
    pub fn new(seed: u64, is_printed: bool) -> Cluster {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut topic = TopicSettings::default();
        (topic.ttl, topic.sync, topic.compact) = (None, rng.u8(..5) > 0, rng.u8(..3) == 0);
        topic.segment_bytes = rng.choice([400, 2 << 10, 1 << 20]).unwrap();
        (topic.min_dirty_ratio, topic.min_compaction_lag) = (0.0, Duration::ZERO);
        let journal_bytes = rng.choice([0, 8 << 10, 32 << 10, 128 << 10]).unwrap();
        let start = |_| Node::start(Sim::new(rng.u64(..)), journal_bytes, topic);
        Cluster {
            nodes: (0..NODES).map(start).collect(),
            rng,
            is_printed,
            topic,
            bounds: Default::default(),
            network: Vec::new(),
            epoch: 0,
            leader: 0,
            in_sync: (0..NODES).collect(),
            leaderships: BTreeMap::new(),
            model: Model::default(),
            serial: 0,
            events: Vec::new(),
        }
    }

    pub fn run(mut self) -> Vec<Event> {
        self.elect();
        for _ in 0..STEPS {
            self.step();
            self.observe();
        }
        self.converge();
        self.events
    }

    fn note(&self, what: std::fmt::Arguments) {
        if self.is_printed {
            let ends = self.nodes.iter().map(Node::marks);
            let ends = ends.map(|it| (it.epoch, it.high_watermark.0, it.durable.0, it.written.0));
            println!("{:?} {what}", Vec::from_iter(ends));
        }
    }

    fn step(&mut self) {
        let at = self.rng.usize(..NODES);
        let (node, choice) = (&self.nodes[at], self.rng.u8(..100));
        match choice {
            0..20 => (0..NODES).for_each(|at| self.produce(at)),
            20..48 if self.network.is_empty() => {}
            20..48 => {
                let message = self.network.swap_remove(self.rng.usize(..self.network.len()));
                match self.rng.u8(..20) {
                    0 => return,
                    1 => self.network.push(message.clone()),
                    _ => {}
                }
                self.deliver(message, true);
            }
            48..56 => self.report(at),
            56..66 => self.catch_up(at, true),
            66..76 => node.run_jobs(),
            76..81 => node.prepare_journal(),
            81 => node.sim.advance(Duration::from_millis(self.rng.u64(..1500))),
            82 | 83 => node.storage.flush(Duration::ZERO),
            84 | 85 if self.topic.compact => _ = tolerate(node.storage.compact(&node.replica)),
            84 => self.trim(at),
            85 | 86 => node.storage.clean(),
            87..90 => self.elect(),
            90 | 91 => self.evict(at),
            92 | 93 => self.inject(at, 20),
            94..97 => self.crash(at),
            _ => self.check_log(at),
        }
    }

    /// Restarts the nodes that have halted, and makes the checks that need no read.
    fn observe(&mut self) {
        for at in 0..NODES {
            if self.nodes[at].sim.is_halted() {
                self.crash(at);
            }
            let (node, bounds) = (&self.nodes[at], &mut self.bounds[at]);
            tolerate(node.replica.with_partition(|it| it.check_serving()));
            let marks = node.marks();
            if marks.serving {
                self.model.check_high_watermark(node);
                assert!(marks.written >= bounds.committed, "node {at} has lost committed entries");
                let (epoch, reported) = bounds.reported;
                assert!(epoch != marks.epoch || marks.written >= reported, "node {at} lost an end");
                let at_most = bounds.at_most.unwrap_or(marks.written);
                assert!(marks.written <= at_most, "node {at} has entries back that were removed");
                bounds.committed = bounds.committed.max(marks.high_watermark);
            }
        }
    }

    fn check_log(&self, at: usize) {
        if self.nodes[at].marks().serving {
            // A read may save an index, and must not fail for that.
            self.nodes[at].sim.withdraw_fault();
            self.model.check_log(&self.nodes[at], self.topic.compact);
        }
    }

    fn inject(&mut self, at: usize, within: u64) {
        let fault = if self.rng.bool() { Fault::Halt } else { Fault::Fail(Other) };
        self.nodes[at].sim.inject(self.rng.u64(..within), fault);
    }

    fn crash(&mut self, at: usize) {
        // An `async` topic may lose committed entries to a power cut.
        let cuts_power = self.topic.sync && self.rng.bool();
        self.note(format_args!("node {at} crashes, power cut: {cuts_power}"));
        self.events.extend(cuts_power.then_some(Event::PowerCut));
        let node = &mut self.nodes[at];
        let journal_writes = node.storage.store.meters.journal_syncs.buckets();
        self.events.extend(
            journal_writes.iter().any(|(_, count)| *count > 0).then_some(Event::JournalWrite),
        );
        node.restart(|sim| if cuts_power { sim.cut_power() } else { Default::default() });
        if node.marks().serving {
            let at_most = &mut self.bounds[at].at_most;
            *at_most = Some(node.marks().written.min(at_most.unwrap_or(Offset(u64::MAX))));
        }
        self.check_log(at);
    }

    fn elect(&mut self) {
        self.leader = *self.rng.choice(&self.in_sync).unwrap();
        self.epoch += self.rng.u64(1..3);
        self.note(format_args!("node {} is elected for epoch {}", self.leader, self.epoch));
        self.events.push(Event::Election);
        let assignments = Vec::from_iter((0..NODES).map(|at| self.assignment(at)));
        self.network.extend(assignments);
    }

    fn assignment(&self, to: usize) -> Message {
        let role = if to == self.leader { Role::Leader } else { Role::Follower };
        Message { to, epoch: self.epoch, body: Body::Assign(role) }
    }

    /// Takes a follower out of the in-sync set, at the request of the present leader.
    fn evict(&mut self, at: usize) {
        if let Some(leadership) = self.leaderships.get_mut(&self.epoch)
            && leadership.in_sync.remove(&at).is_some()
        {
            self.in_sync.remove(&at);
            self.note(format_args!("node {at} leaves the in-sync set"));
            self.pass_on_ends(self.leader, self.epoch);
        }
    }

    /// Tells a leader's partition how far its in-sync followers have got.
    fn pass_on_ends(&self, at: usize, epoch: u64) {
        let lowest = self.leaderships[&epoch].in_sync.values().copied().min();
        let end = lowest.unwrap_or(Offset(u64::MAX));
        tolerate(self.nodes[at].replica.with_partition(|it| it.set_replicated_end(epoch, end)));
    }

    /// Trims what every node has, since none can be sent what its leader has trimmed.
    fn trim(&mut self, at: usize) {
        let everywhere = self.bounds.iter().map(|bounds| bounds.committed).min().unwrap();
        let (node, start) = (&self.nodes[at], Offset(self.rng.u64(..=everywhere.0)));
        tolerate(node.replica.with_partition(|it| it.trim(start, node.marks().epoch)));
    }

    /// Has a node append a batch or a marker, if it takes itself for the leader.
    fn produce(&mut self, at: usize) {
        let (node, id) = (&self.nodes[at], self.rng.i64(-1..PRODUCERS));
        let (marks, now) = (node.marks(), node.storage.now());
        if !marks.serving || node.role() != Role::Leader {
            return;
        }
        let state =
            node.replica.with_partition(|it| it.log().unwrap().producers().get(id).cloned());
        let state = state.unwrap_or_default();
        let in_flight = state.batches.iter().filter(|it| it.base_offset >= marks.high_watermark);
        if in_flight.count() >= MAX_IN_FLIGHT {
            return;
        }
        let sequence = state.batches.last().map_or(0, |last| last.sequence + last.count as i32);
        let mut producer =
            if id < 0 { Producer::NONE } else { Producer { id, epoch: 0, sequence } };
        let mut keys = Vec::from_iter((0..self.rng.u8(1..4)).map(|_| self.rng.u8(..4)));
        self.serial += 1;
        let kind = if state.open_since.is_some() && self.rng.bool() {
            let commits = self.rng.bool();
            (producer.sequence, keys) = (-1, Vec::new());
            tolerate(node.end_transaction(TransactionOutcome {
                producer_id: id,
                epoch: 0,
                commits,
            }));
            Kind::Marker { commits }
        } else {
            let kind = if id % 2 == 1 { Kind::Transactional } else { Kind::Plain };
            let mut builder = Builder::default();
            for key in &keys {
                builder.push(now, Some(&[*key]), Some(&self.serial.to_le_bytes()), [].into_iter());
            }
            let packed = builder.pack(Compression::None);
            let packed = if kind == Kind::Plain { packed } else { packed.in_transaction() };
            tolerate(node.append(Batch::parse(packed.finish(producer)).unwrap()));
            kind
        };
        self.bounds[at].at_most = None;
        let (base, end, epoch, serial) =
            (marks.written, node.marks().written, marks.epoch, self.serial);
        if end > base {
            let last = self.model.last_append_time(epoch).unwrap_or(Timestamp::MIN);
            let append_time = now.max(last);
            self.model.push(Written {
                base,
                end,
                epoch,
                append_time,
                producer,
                kind,
                keys,
                serial,
            });
            self.note(format_args!("node {at} appends {kind:?} of producer {id} at {base}"));
            self.request_sync(at);
        }
    }

    fn request_sync(&mut self, at: usize) {
        let urgencies = [SyncUrgency::Soon, SyncUrgency::Inline, SyncUrgency::Inline];
        let urgency = self.rng.choice(urgencies).filter(|_| self.topic.sync);
        let node = &self.nodes[at];
        node.storage.request_sync(&node.replica, urgency.unwrap_or(SyncUrgency::Later));
        if self.rng.u8(..4) == 0 {
            node.run_jobs();
            node.prepare_journal();
        }
    }

    /// Has a follower tell the leader of its epoch what it needs.
    fn report(&mut self, at: usize) {
        let (node, epoch) = (&self.nodes[at], self.nodes[at].marks().epoch);
        if epoch < self.epoch {
            self.network.push(self.assignment(at));
        }
        let leads = |other: &Node| other.marks().epoch == epoch && other.role() == Role::Leader;
        let needs = tolerate(node.replica.with_partition(|it| it.following(epoch)));
        let Some((to, needs)) = self.nodes.iter().position(leads).zip(needs) else { return };
        let end = node.end();
        if matches!(needs, Following::NeedsEntries { .. }) {
            self.bounds[at].reported = (epoch, end);
        }
        self.network.push(Message { to, epoch, body: Body::Report { follower: at, needs, end } });
    }

    /// Makes a round trip between a follower and its leader with no delay.
    fn catch_up(&mut self, at: usize, has_faults: bool) {
        let delayed = self.network.len();
        self.report(at);
        while self.network.len() > delayed {
            let message = self.network.pop().unwrap();
            self.deliver(message, has_faults);
            self.observe();
        }
    }

    fn deliver(&mut self, Message { to, epoch, body }: Message, has_faults: bool) {
        let node = &self.nodes[to];
        match body {
            Body::Assign(role) => {
                let before = node.marks().epoch;
                tolerate(node.assign(epoch, role));
                if before < epoch && node.marks().epoch == epoch && role == Role::Leader {
                    self.begin_leading(to, epoch);
                }
            }
            Body::Report {
                follower, needs: Following::NeedsEndOf { epoch: requested }, ..
            } => {
                let answer =
                    tolerate(node.replica.with_partition(|it| it.end_of_epoch(epoch, requested)));
                let reply = |answer| Message { to: follower, epoch, body: Body::EpochEnd(answer) };
                self.network.extend(answer.map(reply));
            }
            Body::Report { follower, needs: Following::NeedsEntries { from }, end } => {
                let max_bytes = self.rng.choice([0, 500, 1 << 20]).unwrap();
                let entries = tolerate(node.replica.read_for_follower(epoch, from, max_bytes));
                let Some(entries) = entries else { return };
                self.take_report(to, epoch, follower, end);
                let has_gap = entries.iter().any(|entry| entry.head.batch.count == 0);
                self.events.extend(has_gap.then_some(Event::GapFilled));
                let high_watermark = self.nodes[to].marks().high_watermark;
                let body = Body::Entries { entries, high_watermark };
                self.network.push(Message { to: follower, epoch, body });
            }
            Body::EpochEnd(answer) => self.truncate(to, epoch, answer, has_faults),
            Body::Entries { entries, high_watermark } => {
                self.bounds[to].at_most.take_if(|_| !entries.is_empty());
                tolerate(node.replica.with_partition(|partition| {
                    partition.append_replicated(epoch, &entries)?;
                    partition.set_replicated_end(epoch, high_watermark)
                }));
                self.note(format_args!("node {to} is sent {} entries", entries.len()));
                self.request_sync(to);
            }
        }
    }

    fn begin_leading(&mut self, at: usize, epoch: u64) {
        let node = &self.nodes[at];
        self.note(format_args!("node {at} leads in epoch {epoch}"));
        if !node.marks().serving {
            return;
        }
        // A leader that learns of its election late gets no follower's acknowledgement from the
        // leader that has replaced it.
        let mut followers = BTreeSet::from_iter(0..NODES);
        if epoch == self.epoch {
            self.model.check_has_committed(node);
            followers.clone_from(&self.in_sync);
        }
        self.model.begin_epoch(epoch, node);
        let in_sync = followers.into_iter().filter(|it| *it != at).map(|it| (it, Offset(0)));
        let epoch_start = node.marks().written;
        self.leaderships.insert(epoch, Leadership { epoch_start, in_sync: in_sync.collect() });
        self.pass_on_ends(at, epoch);
    }

    fn take_report(&mut self, at: usize, epoch: u64, follower: usize, end: Offset) {
        let leadership = self.leaderships.get_mut(&epoch).unwrap();
        let has_caught_up =
            end >= leadership.epoch_start.max(self.nodes[at].marks().high_watermark);
        if epoch == self.epoch && has_caught_up {
            self.in_sync.insert(follower);
            leadership.in_sync.entry(follower).or_default();
        }
        leadership.in_sync.entry(follower).and_modify(|known| *known = end.max(*known));
        self.pass_on_ends(at, epoch);
    }

    fn truncate(&mut self, at: usize, epoch: u64, answer: EpochEnd, has_faults: bool) {
        let before = self.nodes[at].marks();
        if has_faults && answer.end < before.written && self.rng.u8(..3) == 0 {
            self.inject(at, 16);
        }
        let node = &self.nodes[at];
        let snapshot = tolerate(node.replica.snapshot_for(Isolation::Uncommitted));
        let outcome = tolerate(node.storage.truncate(&node.replica, epoch, answer));
        // A reader who began before the truncation may fail, but must not close the partition.
        snapshot.map(|snapshot| tolerate(snapshot.read(read_all)));
        self.note(format_args!("node {at} is told {answer:?} in epoch {epoch}: {outcome:?}"));
        if outcome.is_none() && before.serving && !node.marks().serving {
            self.events.push(Event::InterruptedTruncation);
        } else if node.marks().serving && node.marks().written < before.written {
            self.events.push(Event::Truncation);
            self.bounds[at].at_most = Some(node.marks().written);
            self.check_log(at);
        }
        if has_faults
            && self.nodes[at].marks().generation != before.generation
            && self.rng.u8(..4) == 0
        {
            self.crash(at);
        }
    }

    /// Ends the faults, and checks that every replica then gets the same log and keeps it.
    fn converge(&mut self) {
        self.network.clear();
        for node in &self.nodes {
            node.sim.withdraw_fault();
            node.storage.maintain().unwrap();
        }
        self.elect();
        for message in std::mem::take(&mut self.network) {
            self.deliver(message, false);
        }
        let has_converged = (0..2 * STEPS).any(|round| {
            (round < 3).then(|| self.produce(self.leader));
            for at in 0..NODES {
                self.catch_up(at, false);
                self.nodes[at].replica.sync().unwrap();
            }
            let end = self.nodes[self.leader].marks().written;
            round >= 3 && self.nodes.iter().all(|node| node.marks().high_watermark == end)
        });
        assert!(has_converged, "the replicas never catch up");
        self.observe();
        for at in 0..NODES {
            self.check_log(at);
            self.nodes[at].restart(Sim::cut_power);
            self.model.check_has_committed(&self.nodes[at]);
            assert_eq!(self.nodes[at].marks().written, self.model.committed_end());
            self.check_log(at);
        }
    }
}
