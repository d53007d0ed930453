//! Kafka's classic protocol, one rule at a time.

mod first_rebalance;
mod rounds;
mod statics;
mod timeouts;

use ErrorKind::*;
use bytes::Bytes;

use super::*;
use crate::group::classic::{Entered, Identity, Joined, Protocol};

/// A member with a session timeout of 1 s and a rebalance timeout of 5 s. Its metadata for each
/// protocol is that protocol's name.
fn offering(protocols: &[&'static str]) -> Peer {
    let protocol =
        |name: &&'static str| Protocol { name: name.to_string(), metadata: (*name).into() };
    Peer {
        session_timeout_ms: 1000,
        rebalance_timeout_ms: 5000,
        protocols: protocols.iter().map(protocol).collect(),
        ..Peer::default()
    }
}

/// An id such as `s#2` is the second one that the static member `s` has had.
fn identity(id: &str, generation: i32) -> Identity {
    let static_id = id.split_once('#').map_or("", |(static_id, _)| static_id).to_owned();
    Identity { group: GROUP.into(), id: id.into(), static_id, generation }
}

/// Members that each act in the present generation, and are assigned their own ids.
#[derive(Default)]
struct Table {
    coordinator: Coordinator,
}

impl Table {
    /// A stable group that the first of these leads.
    fn stable(ids: &[&str]) -> Table {
        let mut table = Table::syncing(ids);
        table.sync(ids[0]).unwrap();
        assert_eq!(table.phase(), Phase::Stable);
        table
    }

    /// The same group before the leader has sent the assignments.
    fn syncing(ids: &[&str]) -> Table {
        let mut table = Table { coordinator: Coordinator::with_topics(&[("t", 1)]) };
        ids.iter().for_each(|id| _ = table.enter(id).unwrap());
        table.rejoin(ids[0]).unwrap();
        assert_eq!((table.phase(), &*table.charter().leader), (Phase::Syncing, ids[0]));
        table
    }

    fn join(&mut self, id: &str, is_new: bool, kind: &str, peer: Peer) -> Result<Entered> {
        let who = identity(id, -1);
        let peer = Peer { static_id: who.static_id.clone(), ..peer };
        self.coordinator.turn(|groups, turn| groups.join_classic(&who, is_new, kind, peer, turn))
    }

    fn enter_with(&mut self, id: &str, protocols: &[&'static str]) -> Result<Entered> {
        self.join(id, true, "consumer", offering(protocols))
    }

    fn enter(&mut self, id: &str) -> Result<Entered> {
        self.enter_with(id, &["range"])
    }

    fn rejoin_with(&mut self, id: &str, protocols: &[&'static str]) -> Result<Entered> {
        self.join(id, false, "consumer", offering(protocols))
    }

    fn rejoin(&mut self, id: &str) -> Result<Entered> {
        self.rejoin_with(id, &["range"])
    }

    fn joined(&self, id: &str) -> Result<Option<Joined>> {
        self.coordinator.groups.joined(&identity(id, -1))
    }

    /// The ids that the member is told of, unless it still waits.
    fn told(&self, id: &str) -> Option<Vec<String>> {
        Some(self.joined(id).unwrap()?.members.into_iter().map(|(id, ..)| id).collect())
    }

    /// Sends an assignment for every member, and returns the sender's if that is known.
    fn sync(&mut self, id: &str) -> Result<Option<Bytes>> {
        let who = self.who(id);
        let assignments = self.ids().into_iter().map(|id| (id.clone(), id.into())).collect();
        self.coordinator.turn(|groups, turn| groups.sync_classic(&who, assignments, turn))?;
        Ok(self.coordinator.groups.synced(&who)?.map(|synced| synced.assignment))
    }

    fn beat(&mut self, id: &str) -> Result<()> {
        let who = self.who(id);
        self.coordinator.turn(|groups, turn| groups.beat_classic(&who, turn))
    }

    fn commit(&mut self, id: &str) -> Result<()> {
        let (who, log) = (self.who(id), self.coordinator.logs("t")[0]);
        self.coordinator.commit_as(Committer::Kafka(&who), log)
    }

    fn leave_as(&mut self, who: Identity) -> Result<()> {
        self.coordinator.turn(|groups, turn| groups.leave_classic(GROUP, &[who], turn).remove(0))
    }

    fn leave(&mut self, id: &str) -> Result<()> {
        self.leave_as(identity(id, -1))
    }

    /// Ticks now and every 100 ms, with a heartbeat from each of the `living` before each tick.
    fn pass(&mut self, ms: u64, living: &[&str]) {
        self.coordinator.tick_after(0);
        for _ in 0..ms / 100 {
            for id in living {
                assert!(
                    self.beat(id).err().is_none_or(|it| it.kind() == Rebalancing),
                    "{id} is out"
                );
            }
            self.coordinator.tick_after(100);
        }
    }

    fn who(&self, id: &str) -> Identity {
        identity(id, self.charter().generation)
    }

    fn charter(&self) -> Charter {
        self.coordinator.group().classic.charter
    }

    fn phase(&self) -> Phase {
        self.charter().phase()
    }

    fn ids(&self) -> Vec<String> {
        self.coordinator.group().classic.members.into_keys().collect()
    }
}
