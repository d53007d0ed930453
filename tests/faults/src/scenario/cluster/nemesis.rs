//! One round: chooses the victims, strikes, lifts the faults, and waits for the recovery.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use fastrand::Rng;
use rustix::process::Signal;
use tokio::time::sleep;

use super::Fault;
use super::damage::FlippedSegment;
use crate::rig::{Cluster, Host, Link, UnderLoad};

const DAY_SECONDS: i64 = 86_400;

pub struct Nemesis<'a> {
    pub struck: Vec<Fault>,
    pub(super) cluster: &'a mut Cluster,
    pub(super) rng: Rng,
    /// The hosts whose process or disk has been struck. A second fault leaves those alone.
    pub(super) victims: Vec<Host>,
    /// What the recovery has to show, besides a whole cluster.
    pub(super) expected: Option<Expected>,
    story: Vec<String>,
}

pub(super) enum Expected {
    /// The node on `host` has given up this id, and joined as a new node.
    NewId {
        host: Host,
        old_id: u32,
    },
    /// The node on `host` has done so if the damage was to something that it needs.
    AnyId {
        host: Host,
        old_id: u32,
    },
    Mended(FlippedSegment),
    Removed(Host),
}

impl Nemesis<'_> {
    pub fn new(cluster: &mut Cluster, rng: Rng) -> Nemesis<'_> {
        let (struck, victims, story) = Default::default();
        Nemesis { struck, cluster, rng, victims, expected: None, story }
    }

    /// What it has done so far.
    pub fn story(&self) -> String {
        self.story.join(" ")
    }

    pub(super) fn tell(&mut self, what: impl Into<String>) {
        self.story.push(what.into());
    }

    /// Returns how long it took, once the faults were lifted, until all was well.
    pub async fn round(&mut self, fault: Fault) -> Result<Duration> {
        // Most faults last about as long as a node takes to be missed, since the races are there. A
        // few outlast the leases, and the patience of a leader with its followers.
        let millis = if self.rng.u8(..16) == 0 { 4000..6500 } else { 200..2200 };
        let spell = Duration::from_millis(self.rng.u64(millis));
        let second = self.rng.choice(Fault::OVERLAPPING).filter(|_| self.rng.u8(..3) == 0);

        self.strike(fault).await?;
        sleep(spell / 2).await;
        if let Some(second) = second {
            self.add(second).await?;
        }
        sleep(spell / 2).await;
        self.tell(format!("for {:.1} s", spell.as_secs_f64()));

        self.cluster.ensure_alive()?;
        self.cluster.lift_faults()?;
        let lifted = Instant::now();
        self.meet_expectation().await?;
        self.cluster.whole().await?;
        let (whole, mut last_workers) = (lifted.elapsed(), Vec::new());
        let idle = async |cluster: &mut Cluster| {
            let idle = cluster.workload.idle_since(lifted);
            if !idle.is_empty() {
                last_workers.clone_from(&idle);
            }
            Ok(idle)
        };
        self.cluster.until("progress", idle).await?;
        self.tell(format!("- whole in {:.1} s", whole.as_secs_f64()));
        if !last_workers.is_empty() {
            let names = Vec::from_iter(last_workers.iter().filter_map(|it| it.split(' ').next()));
            let seconds = lifted.elapsed().as_secs_f64();
            self.tell(format!("and {} got on in {seconds:.1} s", names.join(", ")));
            // A node can be missed just after its fault is lifted, so the cluster is asked again.
            self.cluster.whole().await?;
        }
        Ok(lifted.elapsed())
    }

    async fn meet_expectation(&mut self) -> Result<()> {
        match self.expected.take() {
            Some(Expected::Mended(segment)) => self.wait_until_mended(segment).await?,
            Some(Expected::Removed(host)) => self.wait_until_removed(host).await?,
            Some(Expected::NewId { host, old_id }) => {
                self.cluster.whole().await?;
                let id = self.cluster.id_of(host)?;
                ensure!(id != old_id, "host {} has lost data, and is still node {id}", host.0);
            }
            Some(Expected::AnyId { host, old_id }) => {
                self.cluster.whole().await?;
                let is_new = self.cluster.id_of(host)? != old_id;
                self.tell(if is_new { "(it joined anew)" } else { "(it kept its id)" });
            }
            None => {}
        }
        Ok(())
    }

    /// Strikes while another fault lasts.
    pub(super) async fn add(&mut self, fault: Fault) -> Result<()> {
        self.tell("and");
        Box::pin(self.strike(fault)).await
    }

    async fn strike(&mut self, fault: Fault) -> Result<()> {
        self.tell(fault.to_string());
        self.struck.push(fault);
        match fault {
            Fault::Partition
            | Fault::Isolation
            | Fault::TotalPartition
            | Fault::PartialPartition
            | Fault::OneWayPartition
            | Fault::Loss
            | Fault::Delay => self.harm_network(fault).await,
            Fault::Pause => {
                let count = self.minority();
                let mut hosts = self.take_victims(count).into_iter();
                hosts.try_for_each(|host| self.cluster.node(host).signal(Signal::STOP))
            }
            Fault::Kill => {
                let count = if self.rng.bool() { 1 } else { self.rng.usize(2..=self.size()) };
                self.cluster.ensure_alive()?;
                let hosts = self.take_victims(count);
                hosts.into_iter().for_each(|host| self.cluster.node(host).broker.bury());
                Ok(())
            }
            Fault::Stop => self.stop_one().await.map(drop),
            Fault::PowerCut => self.cut_power(1),
            Fault::PowerCutOfAll => self.cut_power(self.size()),
            Fault::ClockSkew => self.skew_clock().await,
            Fault::FullDisk => self.fill_disk().await,
            Fault::FrozenDisk => self.freeze_disk().await,
            Fault::WipedDisk => self.wipe_disk(),
            Fault::FlippedSegment => self.flip_segment(),
            Fault::FlippedClusterFile => self.flip_cluster_file().await,
            Fault::FlippedCheckpoint => self.flip_checkpoint().await,
            Fault::Replacement => self.replace_node().await,
            Fault::TroubledReplacement => {
                self.replace_node().await?;
                self.add(Fault::Partition).await?;
                self.add(Fault::Kill).await
            }
        }
    }

    fn size(&self) -> usize {
        self.cluster.members.len()
    }

    /// A random number of nodes that is less than half.
    fn minority(&mut self) -> usize {
        self.rng.usize(1..=(self.size() - 1) / 2)
    }

    /// The members in a random order, in which the controller is often the first.
    pub(super) fn shuffled(&mut self) -> Vec<Host> {
        let mut hosts = self.cluster.members.clone();
        self.rng.shuffle(&mut hosts);
        if self.rng.u8(..4) == 0 {
            hosts.sort_by_key(|&host| Some(host) != self.cluster.controller());
        }
        hosts
    }

    /// Chooses up to `count` hosts that have been spared so far.
    fn take_victims(&mut self, count: usize) -> Vec<Host> {
        let spared = self.shuffled().into_iter().filter(|it| !self.victims.contains(it));
        let hosts = Vec::from_iter(spared.take(count));
        self.victims.extend(&hosts);
        self.tell(format!("of {}", names(&hosts)));
        hosts
    }

    /// Chooses the victim of a round's first fault.
    pub(super) fn take_victim(&mut self) -> Host {
        self.take_victims(1)[0]
    }

    pub(super) async fn stop_one(&mut self) -> Result<Host> {
        let host = self.take_victim();
        let node = self.cluster.node(host);
        node.signal(Signal::TERM)?;
        node.exited().await?;
        Ok(host)
    }

    async fn harm_network(&mut self, fault: Fault) -> Result<()> {
        let (hosts, minority) = (self.shuffled(), self.minority());
        let everyone = [&hosts[..], &[Host::CLIENTS]].concat();
        let (first, others) = hosts.split_at(1);
        let one_or_all = if self.rng.bool() { first } else { &hosts };
        let network = &self.cluster.network;
        let harmed_before = network.harmed_packets();
        let both_ways = |one: &[Host], other: &[Host], link| {
            network.harm(one, other, link);
            format!("between {} and {}", names(one), names(other))
        };
        let story = match fault {
            Fault::Partition => both_ways(&hosts[..minority], &hosts[minority..], Link::Cut),
            Fault::Isolation => both_ways(first, &everyone[1..], Link::Cut),
            Fault::TotalPartition => both_ways(&hosts, &hosts, Link::Cut),
            Fault::PartialPartition => {
                both_ways(&hosts[..minority], &hosts[minority + 1..], Link::Cut)
            }
            Fault::OneWayPartition => {
                let (from, to) = if self.rng.bool() { (first, others) } else { (others, first) };
                network.harm_one_way(from, to, Link::Cut);
                format!("from {} to {}", names(from), names(to))
            }
            Fault::Loss => {
                let percent = self.rng.u8(5..=33);
                format!(
                    "of {percent}% {}",
                    both_ways(one_or_all, &everyone, Link::Lossy { percent })
                )
            }
            Fault::Delay => {
                let delay = Duration::from_millis(self.rng.u64(20..=400));
                format!("of {delay:?} {}", both_ways(one_or_all, &everyone, Link::Slow { delay }))
            }
            _ => unreachable!("{fault} is no fault of the network"),
        };
        self.tell(story);
        // After another fault, there may be nobody left to send a packet.
        if self.struck.len() > 1 {
            return Ok(());
        }
        let is_unharmed = |it: &Cluster| it.network.harmed_packets() == harmed_before;
        let awaited = async |it: &mut Cluster| Ok(is_unharmed(it).then(|| "any".to_owned()));
        self.cluster.until("a packet to be harmed", awaited).await
    }

    fn cut_power(&mut self, count: usize) -> Result<()> {
        let hosts = self.take_victims(count);
        if self.cluster.cut_power(&hosts)? {
            self.tell("(unsynced data lost)");
        }
        Ok(())
    }

    async fn skew_clock(&mut self) -> Result<()> {
        // Nodes believe a jump of up to 30 s, and doubt a larger one.
        let size = if self.rng.bool() { self.rng.i64(10..30) } else { self.rng.i64(30..3000) };
        let seconds = if self.rng.bool() { size } else { -size };
        let host = self.shuffled()[0];
        self.tell(format!("of {} by {seconds} s", host.0));
        self.cluster.node(host).skew_clock(seconds)?;
        // The scrub logs a line every few seconds.
        self.cluster
            .until("the node to log the skewed time", async |cluster| {
                let node = cluster.node(host);
                let logged = node.broker.log()?.lines().last().and_then(second_of_day);
                let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs().cast_signed();
                let age = logged.map(|logged| (now + seconds - logged).rem_euclid(DAY_SECONDS));
                Ok(age.is_none_or(|age| age > 3).then(|| node.to_string()))
            })
            .await
    }
}

/// Reads the time from a line of a log, which begins as in `{"timestamp":"2026-12-31T08:41:57.1Z"`.
fn second_of_day(line: &str) -> Option<i64> {
    let time = line.split_once('T')?.1.get(..8)?;
    time.split(':').try_fold(0, |sum, part| Some(sum * 60 + part.parse::<i64>().ok()?))
}

fn names(hosts: &[Host]) -> String {
    let name =
        |&host: &Host| if host == Host::CLIENTS { "clients".into() } else { host.0.to_string() };
    let mut names = Vec::from_iter(hosts.iter().map(name));
    names.sort();
    format!("[{}]", names.join(" "))
}
