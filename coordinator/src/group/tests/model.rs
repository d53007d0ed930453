//! A member that follows "Joining a group" in `docs/grpc.md`, and knows only what replies tell it.

use super::*;

pub type Leases = BTreeMap<LogId, u64>;

#[derive(Clone, Debug)]
pub enum Request {
    Join(MemberMetadata),
    Heartbeat { version: u64, finishing: Vec<LogId>, static_id: String },
    Commit { log: LogId, lease: u64 },
    Leave { keep_place: bool },
}

#[derive(Clone, Debug)]
pub struct Assignment {
    pub version: u64,
    pub leases: Leases,
}

#[derive(Clone, Debug)]
pub enum Reply {
    Joined(Assignment),
    Alive(Option<Assignment>),
    Refused(ErrorKind),
}

#[derive(Debug, Default)]
pub struct Model {
    pub metadata: MemberMetadata,
    /// `None` until it has joined.
    pub version: Option<u64>,
    pub reading: Leases,
    pub finishing: Leases,
    may_read_until: Duration,
    /// Until then it finishes nothing.
    pub stuck_until: Duration,
    /// Until then it sends and receives nothing.
    pub cut_off_until: Duration,
    /// Another has joined with its static id, which takes its partitions without waiting.
    pub is_replaced: bool,
}

impl Model {
    pub fn new(metadata: MemberMetadata) -> Model {
        Model { metadata, ..Model::default() }
    }

    /// The partitions that it believes to be its own.
    pub fn believed(&self, now: Duration) -> impl Iterator<Item = (&LogId, &u64)> {
        self.reading.iter().chain(&self.finishing).filter(move |_| now < self.may_read_until)
    }

    pub fn next_call(&self) -> Request {
        let Some(version) = self.version else { return Request::Join(self.metadata.clone()) };
        let finishing = self.finishing.keys().copied().collect();
        Request::Heartbeat { version, finishing, static_id: self.metadata.static_id.clone() }
    }

    /// Takes in the answer to a call that was `sent` then, and tells whether it is still a member.
    pub fn receive(&mut self, reply: Reply, sent: Duration) -> bool {
        let assignment = match reply {
            Reply::Refused(ErrorKind::MemberEvicted | ErrorKind::MemberReplaced) => return false,
            Reply::Refused(other) => panic!("a sound request was refused: {other:?}"),
            Reply::Joined(_) if self.version.is_some() => return true,
            Reply::Joined(assignment) => Some(assignment),
            Reply::Alive(assignment) => assignment,
        };
        self.may_read_until = self.may_read_until.max(sent + self.metadata.session_timeout());
        if let Some(new) = assignment.filter(|new| Some(new.version) > self.version) {
            let old = std::mem::replace(&mut self.reading, new.leases);
            self.finishing.extend(old.into_iter().filter(|it| !self.reading.contains_key(&it.0)));
            self.version = Some(new.version);
        }
        true
    }

    /// The simulation's only patterns are a prefix and `.*`.
    pub fn subscribes_to(&self, topic: &str) -> bool {
        let Subscription { topics, patterns, .. } = &self.metadata.subscription;
        topics.iter().any(|name| name == topic)
            || patterns.iter().any(|pattern| topic.starts_with(pattern.trim_end_matches(".*")))
    }
}
