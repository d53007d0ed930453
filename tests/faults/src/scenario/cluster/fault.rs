//! The kinds of fault that strike a cluster.

use std::fmt;

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    /// A minority is cut off from the other nodes, while clients reach both sides
    Partition,
    /// A node is cut off from the other nodes and from the clients
    Isolation,
    /// No node reaches any other
    TotalPartition,
    /// Two sides cannot reach each other, and one node reaches both
    PartialPartition,
    /// A node's packets to its peers are dropped, or else theirs to it
    OneWayPartition,
    /// Up to a third of the packets are dropped, of one node or of all
    Loss,
    /// Packets are delayed and reordered, of one node or of all
    Delay,
    /// SIGSTOP, of a minority
    Pause,
    /// kill -9, of any number of nodes
    Kill,
    /// SIGTERM, of one node
    Stop,
    /// One node loses power
    PowerCut,
    /// All nodes lose power at once
    PowerCutOfAll,
    /// A node's clock jumps by up to 50 minutes, either way
    ClockSkew,
    /// Another file takes all of a node's disk
    FullDisk,
    /// A node's writes to its disk hang
    FrozenDisk,
    /// A node is killed, and returns with an empty disk
    WipedDisk,
    /// A bit flips in a running node's segment
    FlippedSegment,
    /// Bits flip in a stopped node's cluster file
    FlippedClusterFile,
    /// A bit flips in a stopped node's checkpoint
    FlippedCheckpoint,
    /// A node is added, and then one is removed
    Replacement,
    /// A node is added, and then one is removed amid a partition and a kill
    TroubledReplacement,
}

impl Fault {
    /// Those that can join any other. They strike at once, and harm no synced data.
    pub const OVERLAPPING: [Fault; 9] = [
        Fault::Partition,
        Fault::Isolation,
        Fault::PartialPartition,
        Fault::OneWayPartition,
        Fault::Loss,
        Fault::Delay,
        Fault::Pause,
        Fault::Kill,
        Fault::PowerCut,
    ];
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("none is skipped").get_name())
    }
}
