//! Failures that other brokers have shipped, each as a script. The model checks every answer on the way,
//! and every copy at the end. Those that are only a decision are tested in the replication crate.

use std::rc::Rc;

use futures_util::FutureExt;
use tidelog_coordinator::catalog::Alteration;
use tidelog_protocol::batch::Producer;
use tidelog_protocol::{ErrorKind, Isolation, Missing, Offset, Position, Result};
use tidelog_storage::log::LogId;
use tidelog_storage::partition::Appended;

use super::admin::{COMPACTED, owned};
use super::clients::is_passing;
use super::executor::OUTSIDE;
use super::plan::Plan;
use super::runner::Script;
use super::time::millis;
use super::transactional::Transaction;
use super::world::World;
use crate::ReadFrom;
use crate::access::Access;
use crate::cluster::{Duty, NodeId};

/// Makes a test of a script, which is run with a few timings. It may name its [`Plan`].
macro_rules! case {
    ($(#[$doc:meta])* async fn $name:ident($world:ident) $body:block) => {
        case! { $(#[$doc])* async fn $name($world: calm) $body }
    };
    ($(#[$doc:meta])* async fn $name:ident($world:ident: $plan:ident) $body:block) => {
        $(#[$doc])*
        #[test]
        fn $name() {
            async fn run($world: Rc<World>) $body
            Script { plan: Plan::$plan, run: |world| run(world).boxed_local() }.run_all(0..2);
        }
    };
}

mod catching_up;
mod exactly_once;
mod failover;
mod healing;
mod membership;

impl World {
    /// Creates a topic with one partition, and returns that with its leader and its two followers.
    async fn replicated_log(self: &Rc<Self>, settings: &[(&str, &str)]) -> (LogId, [usize; 3]) {
        let log = self.create_topic(1, None, settings).await;
        self.settle().await;
        (log, self.roles(log))
    }

    fn roles(&self, log: LogId) -> [usize; 3] {
        let mut machines = self.holders(log);
        machines.sort_by_key(|it| Some(*it) != self.leader(log));
        machines.try_into().expect("it has three copies")
    }

    /// Makes one attempt to append a record.
    async fn write(
        self: &Rc<Self>,
        machine: usize,
        log: LogId,
        key: u8,
        length: Option<usize>,
    ) -> Result<Appended> {
        self.send(machine, &[self.new_batch(log, Producer::NONE, None, vec![(key, length)])], None)
            .await
    }

    /// Appends a record through `machine`, and sends another whenever that fails.
    async fn store(self: &Rc<Self>, machine: usize, log: LogId) -> Appended {
        self.retry("writing", || self.write(machine, log, 0, Some(10))).await.expect("it is valid")
    }

    /// Has a leader append a record that no follower gets, and returns the wait for its answer.
    async fn write_alone(
        self: &Rc<Self>,
        leader: usize,
        log: LogId,
    ) -> impl Future<Output = Option<Result<Appended>>> + use<> {
        self.hold_pushes(leader, true);
        let (world, end) = (self.clone(), self.watermarks(leader, log).written);
        let answer =
            self.spawn_in(OUTSIDE, async move { world.write(leader, log, 1, Some(20)).await });
        self.until("the leader has synced the record", || {
            self.watermarks(leader, log).durable > end
        })
        .await;
        answer
    }

    /// Waits until another machine than `old` leads `log` and knows it, and returns that machine.
    async fn next_leader(&self, log: LogId, old: usize) -> usize {
        let leads = |it: usize| {
            it != old && self.watermarks(it, log).serving && !self.watermarks(it, log).follows
        };
        self.until("there is another leader", || self.leader(log).is_some_and(leads)).await;
        self.leader(log).expect("it has one")
    }

    fn is_in_sync(&self, machine: usize, log: LogId) -> bool {
        self.partition(log).is_some_and(|it| it.in_sync.contains(&self.node(machine)))
    }
}

fn read_from(position: Position, epoch: u64, isolation: Isolation) -> ReadFrom {
    ReadFrom { position, epoch, isolation }
}
