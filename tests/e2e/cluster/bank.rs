//! The bank's pipeline on three nodes. `PIPELINE_KILLS` and `PIPELINE_SEED` apply here too.

use fastrand::Rng;

use super::*;
use crate::pipeline::{Brokers, run_bank};

impl Brokers for Cluster {
    const SURVIVES_KILL: bool = true;

    fn addresses(&self) -> String {
        Cluster::addresses(self)
    }

    fn kill_one(&mut self, random: &mut Rng) {
        random.choice(&mut self.nodes).unwrap().kill();
    }

    fn revive(&mut self) {
        self.start_the_rest();
    }

    fn restart_all(&mut self) {
        self.nodes.iter_mut().for_each(Node::kill);
        self.start_the_rest();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_transfer_is_applied_exactly_once_through_kills_of_nodes() {
    run_bank(Cluster::start(), 5).await;
}
