//! The calls by which nodes replicate logs and watch each other.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidelog_protocol::Offset;
use tidelog_replication::{NodeId, Progress};
use tidelog_storage::folder::DiskTrouble;
use tidelog_storage::log::{Entry, EpochEnd, LogBase, LogId, LogOrigin};

use super::call::Call;
use super::platform::{Lane, Quorum};
use crate::meters::Figures;

/// What a leader has for one follower, over all the logs that they share. The reply has the follower's
/// progress in each, or `None` where it cannot follow yet.
#[derive(Serialize, Deserialize)]
pub struct Push(pub Vec<PushPart>);

impl Call for Push {
    const NAME: &str = "push";
    const LANE: Lane = Lane::Replication;
    const TIMEOUT: Duration = Duration::from_secs(10);
    type Reply = Vec<Option<Progress>>;

    fn size_hint(&self) -> usize {
        // An entry's framing in the message is a little larger than in a file.
        const PART_BYTES: u64 = 512;
        let bytes: u64 = self.0.iter().map(|part| PART_BYTES + part.body.entry_bytes()).sum();
        (bytes + bytes / 8) as usize
    }
}

#[derive(Serialize, Deserialize)]
pub struct PushPart {
    pub log: LogId,
    pub epoch: u64,
    pub body: PushBody,
}

#[derive(Serialize, Deserialize)]
pub enum PushBody {
    /// Only asks for the follower's progress.
    Probe,
    EpochEnd(EpochEnd),
    Entries {
        entries: Vec<Entry>,
        high_watermark: Offset,
        base: LogBase,
        /// The follower takes no entries that are older than any it has been sent.
        version: SourceVersion,
        /// Set if the leader has just found that a log which ends here has missed no deletion. The
        /// follower then takes the entries only if its log still ends here.
        checked_end: Option<Offset>,
    },
    /// Has the follower empty its log, if its progress is still `seen`. A late copy thus deletes nothing.
    Reset {
        seen: Progress,
        origin: LogOrigin,
    },
}

/// The state of compaction in which a leader has read entries from its log. Later versions compare higher.
///
/// A late message could give a follower a record that has since been compacted away, together with the
/// tombstone or the marker that follows it. The follower would then keep that record for ever.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceVersion {
    pub epoch: u64,
    pub incarnation: u64,
    pub cleanings: u64,
}

impl PushBody {
    pub fn entry_bytes(&self) -> u64 {
        let PushBody::Entries { entries, .. } = self else { return 0 };
        entries.iter().map(|it| it.head.entry_len()).sum()
    }
}

/// Tells a leader that entries have become durable on a follower. If it is lost, the leader asks.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub from: NodeId,
    /// Each log with its leader epoch.
    pub logs: Vec<(LogId, u64, Progress)>,
}

impl Call for Report {
    const NAME: &str = "report";
    const LANE: Lane = Lane::Control;
    const TIMEOUT: Duration = Duration::from_secs(2);
    type Reply = ();
}

/// A heartbeat.
#[derive(Serialize, Deserialize)]
pub struct Ping {
    /// Whether the answer is to wait until the next heartbeat is due. One is then always under way, and
    /// fails the moment that the node's process ends.
    pub lingers: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Pong {
    pub incarnation: u64,
    /// The metadata's latest version, if the node is the controller.
    pub latest_version: Option<u64>,
    pub trouble: Option<DiskTrouble>,
    pub figures: Figures,
}

impl Call for Ping {
    const NAME: &str = "ping";
    const LANE: Lane = Lane::Control;
    const TIMEOUT: Duration = Duration::from_secs(1);
    type Reply = Pong;
}

/// Does nothing. Like every forwarded call, it is answered once the node acts on the caller's metadata.
#[derive(Serialize, Deserialize)]
pub struct CatchUp {}

impl Call for CatchUp {
    const NAME: &str = "catch-up";
    const TIMEOUT: Duration = Duration::from_secs(2);
    type Reply = ();
}

#[derive(Serialize, Deserialize)]
pub struct GetQuorum {}

impl Call for GetQuorum {
    const NAME: &str = "get-quorum";
    const TIMEOUT: Duration = Duration::from_secs(2);
    type Reply = Quorum;
}
