//! A topic that is in service, with its partitions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tidelog_coordinator::catalog::TopicDef;
use tidelog_protocol::{Error, ErrorKind, Isolation, Missing, Offset, Result};
use tidelog_replication::Move;
use tidelog_storage::folder::Replica;
use tidelog_storage::log::LogId;
use tidelog_storage::partition::Watermarks;

use crate::cluster::{Cluster, NodeId};
use crate::commit::wait_for;
use crate::meters::Traffic;

/// A topic at one moment. Altering it makes another `Topic`, with the same partitions and perhaps more.
pub struct Topic {
    pub def: TopicDef,
    /// This node's copy of each partition, in order.
    pub(crate) replicas: Vec<Arc<Replica>>,
    /// What has been appended and fetched since the broker started.
    pub traffic: Arc<Traffic>,
    round_robin: AtomicU32,
    pub(crate) cluster: Option<Arc<Cluster>>,
    /// Whether this is a view for a reader who may be served by a follower.
    reads_followers: bool,
}

/// Where a partition's copies are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub leader: Option<NodeId>,
    /// The leader epoch, or 0 if it is not known.
    pub epoch: u64,
    pub replicas: Vec<NodeId>,
    pub in_sync: Vec<NodeId>,
    pub min_in_sync: usize,
    /// The move that its copies are in, if any.
    pub moving: Option<Move>,
}

impl Topic {
    pub(super) fn new(
        def: TopicDef,
        replicas: Vec<Arc<Replica>>,
        traffic: Arc<Traffic>,
        cluster: Option<Arc<Cluster>>,
    ) -> Topic {
        assert_eq!(replicas.len(), def.partitions() as usize, "a topic never loses partitions");
        Topic {
            def,
            replicas,
            traffic,
            round_robin: AtomicU32::new(0),
            cluster,
            reads_followers: false,
        }
    }

    /// A view of the topic in which this node serves each partition that it has in sync, as if it led it.
    /// It is only for fetching from an offset.
    pub fn with_follower_reads(&self) -> Topic {
        let (replicas, traffic) = (self.replicas.clone(), self.traffic.clone());
        Topic {
            reads_followers: true,
            ..Topic::new(self.def.clone(), replicas, traffic, self.cluster.clone())
        }
    }

    fn is_read_as_follower(&self, replica: &Replica) -> bool {
        self.reads_followers
            && replica.is_in_sync.load(Ordering::Relaxed)
            && self.cluster.as_ref().is_some_and(|it| it.check_in_touch().is_ok())
    }

    /// Turns an error of this node's disk into one that sends the caller to the next leader, if another
    /// copy is about to take over.
    pub(crate) fn refer_elsewhere(&self, partition: u32, error: Error) -> Error {
        let is_local = matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::DiskFull);
        let Some(cluster) = self.cluster.as_ref().filter(|_| is_local) else { return error };
        let metadata = cluster.metadata();
        let mut in_sync =
            metadata.partition(self.log(partition)).into_iter().flat_map(|it| &it.in_sync);
        match in_sync.any(|it| *it != cluster.id && metadata.nodes[it].trouble.is_none()) {
            true => {
                Missing::Leadership.because(format!("another node is taking over, because {error}"))
            }
            false => error,
        }
    }

    pub(crate) fn replica(&self, partition: u32) -> Result<&Arc<Replica>> {
        self.replicas.get(partition as usize).ok_or_else(|| {
            let has = match self.replicas.len() {
                1 => "its only partition is 0".to_owned(),
                count => format!("its partitions are 0 to {}", count - 1),
            };
            let name = self.def.name();
            ErrorKind::PartitionNotFound
                .because(format!("topic {name:?} has no partition {partition}; {has}"))
        })
    }

    pub fn log(&self, partition: u32) -> LogId {
        LogId { topic: self.def.id, partition }
    }

    /// The size of all its segments. This blocks.
    pub fn stored_bytes(&self) -> u64 {
        self.replicas.iter().map(|replica| replica.stored_bytes()).sum()
    }

    /// Whether requests for the partition belong on another node. This does not block.
    pub fn is_remote(&self, partition: u32) -> bool {
        let (Some(cluster), Ok(replica)) = (&self.cluster, self.replica(partition)) else {
            return false;
        };
        let marks = replica.watermarks();
        (marks.follows && !self.is_read_as_follower(replica))
            || (!marks.serving
                && cluster.metadata().partition(replica.id).and_then(|it| it.leader)
                    != Some(cluster.id))
    }

    /// Fails unless this node leads the partition. This does not block.
    pub fn check_leader(&self, partition: u32) -> Result<()> {
        let (replica, Some(cluster)) = (self.replica(partition)?, &self.cluster) else {
            return Ok(());
        };
        if !self.is_remote(partition) {
            return Ok(());
        }
        Err(Missing::Leadership
            .because(format!("node {} does not lead {}", cluster.id, replica.name)))
    }

    /// Like [`Topic::check_leader`], and also fails while a new leader may know less than the last did.
    pub fn check_established(&self, partition: u32) -> Result<()> {
        self.check_leader(partition)?;
        let replica = self.replica(partition)?;
        if replica.watermarks().is_established {
            return Ok(());
        }
        // A partition that cannot be read at all tells its reader why. One whose write has failed still can be.
        replica.with_partition_in_background(|it| {
            if it.log().is_ok() { it.check_established() } else { Ok(()) }
        })
    }

    /// The partitions that have a leader which can read them.
    pub(crate) fn readable_partitions(&self) -> impl Iterator<Item = u32> {
        (0..self.def.partitions()).filter(|it| self.placement(*it).leader.is_some())
    }
    /// Where the partition is, which must exist. This does not block.
    pub fn placement(&self, partition: u32) -> Placement {
        let Some(cluster) = &self.cluster else {
            let epoch = self.replicas[partition as usize].watermarks().epoch;
            let leader = (epoch != 0).then_some(NodeId::FIRST);
            let (replicas, in_sync) = (vec![NodeId::FIRST], Vec::from_iter(leader));
            return Placement { leader, epoch, replicas, in_sync, min_in_sync: 1, moving: None };
        };
        let state = cluster.metadata().partition(self.log(partition)).cloned().unwrap_or_default();
        let in_sync =
            state.replicas.iter().copied().filter(|it| state.in_sync.contains(it)).collect();
        Placement {
            leader: state.leader,
            epoch: state.epoch,
            in_sync,
            min_in_sync: state.min_in_sync,
            replicas: state.replicas,
            moving: state.moving.map(|it| *it),
        }
    }

    pub fn check_partition(&self, partition: u32) -> Result<()> {
        self.replica(partition).map(drop)
    }

    pub fn is_serving(&self, partition: u32) -> bool {
        self.replicas.get(partition as usize).is_some_and(|replica| replica.watermarks().serving)
    }

    /// The partition's leader epoch, or why it cannot be read.
    pub fn epoch(&self, partition: u32) -> Result<u64> {
        let replica = self.replica(partition)?;
        match replica.watermarks().epoch {
            0 => replica.with_partition(|partition| Ok(partition.log()?.epoch())),
            epoch => Ok(epoch),
        }
    }

    /// The partition's start offset. Records after it may have expired since it last moved.
    pub fn start(&self, partition: u32) -> Result<Offset> {
        Ok(self.replica(partition)?.watermarks().start)
    }

    pub fn knows_producer(&self, partition: u32, id: i64) -> Result<bool> {
        self.replica(partition)?
            .with_partition(|partition| Ok(partition.log()?.producers().get(id).is_some()))
    }

    /// The offset after the last one that was written in `epoch` or before.
    pub fn end_of_epoch(&self, partition: u32, epoch: u64) -> Result<Offset> {
        let replica = self.replica(partition)?;
        replica.truncate_to_epoch(replica.watermarks().written, epoch)
    }

    /// The logs that a write to `own` adds to its transaction, with those that are `likely` to follow.
    pub fn logs_to_admit(&self, own: impl IntoIterator<Item = u32>, likely: &[u32]) -> Vec<LogId> {
        // A partition that is out of service would keep the transaction from ending.
        let likely = likely.iter().copied().filter(|it| self.is_serving(*it));
        own.into_iter().chain(likely).map(|it| self.log(it)).collect()
    }

    /// A partition for records that have neither a key nor a partition.
    pub fn next_round_robin(&self) -> u32 {
        self.round_robin.fetch_add(1, Ordering::Relaxed) % self.def.partitions()
    }

    /// These partitions, in order and each once. An empty list means all of them.
    pub(crate) fn select(&self, partitions: &[u32]) -> Result<Vec<Arc<Replica>>> {
        if partitions.is_empty() {
            return Ok(self.replicas.clone());
        }
        let unique: BTreeSet<_> = partitions.iter().collect();
        unique.into_iter().map(|partition| self.replica(*partition).cloned()).collect()
    }

    /// Whether a reader who has reached `offset` in `epoch` has nothing to read for now.
    pub fn ends_at(
        &self,
        partition: u32,
        offset: Offset,
        epoch: u64,
        isolation: Isolation,
    ) -> bool {
        let marks = self.replica(partition).map(|replica| replica.watermarks());
        marks.is_ok_and(|it| !it.follows && it.epoch == epoch && it.end(isolation) <= offset)
    }

    /// Ends when a reader who has reached `offset` in `epoch` should read again.
    pub fn readable_past(
        &self,
        partition: u32,
        offset: Offset,
        epoch: u64,
        isolation: Isolation,
    ) -> Result<impl Future<Output = ()> + use<>> {
        let replica = self.replica(partition)?.clone();
        let may_follow = self.is_read_as_follower(&replica);
        let is_readable = move |now: &Watermarks| {
            now.end(isolation) > offset || now.epoch != epoch || (now.follows && !may_follow)
        };
        Ok(async move { wait_for(&replica, |now| is_readable(now).then_some(())).await })
    }
}
