//! Kafka's classic protocol, one rule at a time.

mod first_rebalance;
mod rounds;
mod statics;
mod timeouts;

use ErrorKind::*;
use bytes::Bytes;

use super::*;
use crate::group::classic::{
    ClassicMember, ClassicMetadata, Identity, JoinOutcome, JoinReply, Phase, Protocol,
};

/// A member with a session timeout of 1 s and a rebalance timeout of 5 s. Its metadata for each
/// protocol is that protocol's name.
pub(super) fn offering(protocols: &[&'static str]) -> ClassicMember {
    let protocol =
        |name: &&'static str| Protocol { name: name.to_string(), metadata: (*name).into() };
    ClassicMember {
        session_timeout_ms: 1000,
        rebalance_timeout_ms: 5000,
        protocols: protocols.iter().map(protocol).collect(),
        ..ClassicMember::default()
    }
}

/// An id such as `s#2` is the second one that the static member `s` has had.
pub(super) fn identity(id: &str, generation: i32) -> Identity {
    let static_id = id.split_once('#').map_or("", |(static_id, _)| static_id).to_owned();
    Identity { id: id.into(), static_id, generation }
}

/// Members that each act in the present generation, and are assigned their own ids.
#[derive(Default)]
struct Classic {
    coordinator: Coordinator,
}

impl Classic {
    /// A stable group that the first of these leads.
    fn stable(ids: &[&str]) -> Classic {
        let mut group = Classic::syncing(ids);
        group.sync(ids[0]).unwrap();
        assert_eq!(group.phase(), Phase::Stable);
        group
    }

    /// The same group before the leader has sent the assignments.
    fn syncing(ids: &[&str]) -> Classic {
        let mut group = Classic { coordinator: Coordinator::with_topics(&[("t", 1)]) };
        ids.iter().for_each(|id| _ = group.enter(id).unwrap());
        group.rejoin(ids[0]).unwrap();
        assert_eq!((group.phase(), &*group.metadata().leader), (Phase::Syncing, ids[0]));
        group
    }

    fn join(
        &mut self,
        id: &str,
        is_new: bool,
        kind: &str,
        member: ClassicMember,
    ) -> Result<JoinOutcome> {
        let who = identity(id, -1);
        let member = ClassicMember { static_id: who.static_id.clone(), ..member };
        self.coordinator.step(|group, step| group.classic_join(&who, is_new, kind, member, step))
    }

    fn enter_with(&mut self, id: &str, protocols: &[&'static str]) -> Result<JoinOutcome> {
        self.join(id, true, "consumer", offering(protocols))
    }

    fn enter(&mut self, id: &str) -> Result<JoinOutcome> {
        self.enter_with(id, &["range"])
    }

    fn rejoin_with(&mut self, id: &str, protocols: &[&'static str]) -> Result<JoinOutcome> {
        self.join(id, false, "consumer", offering(protocols))
    }

    fn rejoin(&mut self, id: &str) -> Result<JoinOutcome> {
        self.rejoin_with(id, &["range"])
    }

    fn joined(&self, id: &str) -> Result<Option<JoinReply>> {
        self.coordinator.group().classic_join_reply(&identity(id, -1))
    }

    /// The ids that the member is told of, unless it still waits.
    fn told(&self, id: &str) -> Option<Vec<String>> {
        Some(self.joined(id).unwrap()?.members.into_iter().map(|member| member.id).collect())
    }

    /// Sends an assignment for every member, and returns the sender's if that is known.
    fn sync(&mut self, id: &str) -> Result<Option<Bytes>> {
        let who = self.who(id);
        let assignments = self.ids().into_iter().map(|id| (id.clone(), id.into())).collect();
        self.coordinator.step(|group, step| group.classic_sync(&who, assignments, step))?;
        Ok(self.coordinator.group().classic_sync_reply(&who)?.map(|synced| synced.assignment))
    }

    fn heartbeat(&mut self, id: &str) -> Result<()> {
        let who = self.who(id);
        self.coordinator.step(|group, step| group.classic_heartbeat(&who, step))
    }

    fn commit(&mut self, id: &str) -> Result<()> {
        let (who, log) = (self.who(id), self.coordinator.logs("t")[0]);
        self.coordinator.commit_as(Committer::Kafka(&who), log)
    }

    fn leave_as(&mut self, who: Identity) -> Result<()> {
        self.coordinator.step(|group, step| group.classic_leave(&[who], step).remove(0))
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
                    self.heartbeat(id).err().is_none_or(|it| it.kind() == Rebalancing),
                    "{id} is out"
                );
            }
            self.coordinator.tick_after(100);
        }
    }

    fn who(&self, id: &str) -> Identity {
        identity(id, self.metadata().generation)
    }

    fn metadata(&self) -> ClassicMetadata {
        self.coordinator.group().classic.metadata.clone()
    }

    fn phase(&self) -> Phase {
        self.metadata().phase()
    }

    fn ids(&self) -> Vec<String> {
        self.coordinator.group().classic.members.keys().cloned().collect()
    }
}
