//! The broker's settings. Adding one takes a row here; tests then ask for its documentation.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use crate::kind::*;
use crate::table::{Entry, entry, settings};
use crate::units::{GIB, KIB, MIB};

settings! {
    /// Where records are kept.
    data: DataSettings {
        /// The data folder.
        dir: PathBuf = "./tidelog-data".into(), FOLDER;
        /// Bytes of free disk that records may not use, so that a full disk can still be managed.
        reserve: u64 = 128 * MIB, Size(0..=EXBIBYTE);
        /// With less free disk than this, the broker warns.
        warn_free: u64 = 2 * GIB, Size(0..=EXBIBYTE);
        /// Bytes written but not yet synced, past which producers wait.
        max_unsynced: u64 = 2 * GIB, Size(KIB..=EXBIBYTE);
        /// The largest size of the journal, through which small appends share their syncs. 0 turns it off.
        journal_bytes: u64 = 64 * MIB, Size(0..=GIB);
    }

    /// The gRPC listener.
    grpc: GrpcSettings {
        /// Its address. Port 0 takes any free port.
        listen: SocketAddr = (Ipv4Addr::LOCALHOST, 7470).into(), Address;
        /// The host and port at which a cluster tells its clients to find this node.
        advertised: Option<(String, u16)> = None, OrOff(HostAndPort);
        /// A peer that sends nothing and answers no ping for this long is closed.
        idle_timeout: Duration = 60 * SECOND, Time(100 * MILLISECOND..=DAY);
        /// Whether it uses TLS, once `tls.cert_file` is set.
        tls: bool = true, Switch;
    }

    /// The Kafka listener.
    kafka: KafkaSettings {
        /// Its address, unless it is off. Port 0 takes any free port.
        listen: Option<SocketAddr> = Some((Ipv4Addr::LOCALHOST, 9092).into()), OrOff(Address);
        /// The host and port that clients are told to use. The default is what they connected to.
        advertised: Option<(String, u16)> = None, OrOff(HostAndPort);
        /// A second address to listen on, whose clients are never sent to `advertised`.
        direct: Option<SocketAddr> = None, OrOff(Address);
        /// Whether a Metadata request may create the topics that it names.
        auto_create_topics: bool = true, Switch;
        /// Whether more copies than there are nodes, and topic settings for replicas that are not in
        /// force, are accepted.
        accept_replication: bool = false, Switch;
        /// A peer that sends nothing for this long is closed.
        idle_timeout: Duration = 600 * SECOND, Time(100 * MILLISECOND..=DAY);
        /// Whether it uses TLS, once `tls.cert_file` is set.
        tls: bool = true, Switch;
    }

    /// The HTTP listener, with the console and the metrics.
    http: HttpSettings {
        /// Its address, unless it is off. Port 0 takes any free port.
        listen: Option<SocketAddr> = Some((Ipv4Addr::LOCALHOST, 7480).into()), OrOff(Address);
        /// Further host names under which browsers reach the listener, such as a proxy's.
        hosts: Option<Vec<String>> = None, OrOff(Hosts);
        /// A peer that leaves a request unfinished, or takes no reply, for this long is closed.
        idle_timeout: Duration = 60 * SECOND, Time(100 * MILLISECOND..=DAY);
        /// Whether it uses TLS, once `tls.cert_file` is set.
        tls: bool = true, Switch;
    }

    /// The cluster that this broker is a node of. Without seeds, it is a broker on its own.
    cluster: ClusterSettings {
        /// This node's address for the other nodes, on which it listens.
        peer: Option<(String, u16)> = None, OrOff(HostAndPort);
        /// The peer addresses through which a node finds its cluster. They are the same on every node.
        seeds: Option<Vec<(String, u16)>> = None, OrOff(ListOf(HostAndPort));
        /// What this node may fail together with. A partition's copies go to different racks.
        rack: Option<String> = None, OrOff(Text);
        /// A file that holds the secret by which the nodes know each other.
        secret_file: Option<PathBuf> = None, OrOff(FILE);
        /// The most bytes that a node sends in a second for copies that are being made or are catching up.
        move_rate: u64 = 100 * MIB, Size(KIB..=1024 * GIB);
        /// How long a node may be down before its copies are made again elsewhere. `None` waits for ever.
        replace_after: Option<Duration> = Some(900 * SECOND), OrNone(Time(SECOND..=CENTURY));
    } + {
        /// That secret, from `TIDELOG_CLUSTER_SECRET`. No file of settings or flag can give it.
        secret: Option<Secret>
    }

    /// TLS. The files are PEM, and are read again whenever they change.
    tls: TlsSettings {
        /// The broker's certificate, followed by any intermediate ones.
        cert_file: Option<PathBuf> = None, OrOff(FILE);
        /// Its private key.
        key_file: Option<PathBuf> = None, OrOff(FILE);
        /// The authorities whose client certificates log a user in.
        client_ca_file: Option<PathBuf> = None, OrOff(FILE);
        /// Whether a client without such a certificate is refused.
        require_client_cert: bool = false, Switch;
    }

    /// Who may connect.
    auth: AuthSettings {
        /// Whether to listen beyond loopback with no user, so that anyone may do anything.
        allow_anonymous: bool = false, Switch;
        /// The name of the first admin, whom a broker without users creates if given a password.
        admin: String = "admin".to_owned(), Text;
        /// A file that holds that password.
        admin_password_file: Option<PathBuf> = None, OrOff(FILE);
        /// How long a new connection has for its TLS handshake, and then for logging in.
        login_timeout: Duration = 10 * SECOND, Time(100 * MILLISECOND..=DAY);
    } + {
        /// That password, from `TIDELOG_AUTH_ADMIN_PASSWORD`. No file or flag can give it.
        admin_password: Option<Secret>
    }

    /// The record of logins, refusals and changes.
    audit: AuditSettings {
        /// Its file, unless it is off. A relative path begins in the data folder.
        file: Option<PathBuf> = Some("audit.jsonl".into()), OrOff(FILE);
        /// At this size the file is rotated. One older file is kept.
        max_bytes: u64 = 16 * MIB, Size(KIB..=1024 * GIB);
    }

    /// Metrics for Prometheus.
    metrics: MetricsSettings {
        /// The most topics that have series of their own.
        max_topics: usize = 1_000, Number(0..=1_000_000_usize);
        /// The most pairs of a group and a topic, and the most queues, that have series of their own.
        max_lags: usize = 1_000, Number(0..=1_000_000_usize);
    }

    /// The broker's own messages.
    log: LogSettings {
        /// The least severe message that is written.
        level: LogLevel = LogLevel::Info, LOG_LEVELS;
        /// How messages are written.
        format: LogFormat = LogFormat::Text, LOG_FORMATS;
    }

    /// The sizes and counts past which the broker refuses.
    limits: LimitSettings {
        /// The largest batch, as sent.
        batch_bytes: u64 = 16 * MIB, Size(KIB..=GIB);
        /// The largest request.
        request_bytes: u64 = 100 * MIB, Size(KIB..=GIB);
        /// The largest batch once decompressed.
        decompressed_bytes: u64 = 128 * MIB, Size(KIB..=GIB);
        /// The most partitions, over all topics.
        partitions: usize = 100_000, Number(1..=10_000_000_usize);
        /// The most consumer groups.
        groups: usize = 100_000, Number(1..=10_000_000_usize);
        /// The most members of one group.
        group_members: usize = 10_000, Number(1..=1_000_000_usize);
        /// The most idempotent producers that are remembered, counted once for each partition.
        producers: usize = 1_000_000, Number(1..=100_000_000_usize);
        /// The most transactional ids.
        transactional_ids: usize = 100_000, Number(1..=10_000_000_usize);
        /// The most records that all queues together keep track of, because they are delayed, leased or behind their key.
        queue_records: usize = 2_000_000, Number(1..=1_000_000_000_usize);
        /// The most connections at a time.
        connections: usize = 10_000, Number(1..=1_000_000_usize);
        /// The most segment files kept open. It is lowered to fit the process's limit.
        open_files: usize = 4_096, Number(1..=1_000_000_usize);
    }

    /// Memory budgets.
    memory: MemorySettings {
        /// For requests, from their first byte until they are written.
        requests: u64 = 96 * MIB, Size(KIB..=1024 * GIB);
        /// For replies, from being read until they are sent.
        replies: u64 = 32 * MIB, Size(KIB..=1024 * GIB);
        /// For batches being decompressed.
        decompression: u64 = 128 * MIB, Size(KIB..=1024 * GIB);
        /// For the newest batches of partitions whose readers keep up.
        tail: u64 = 16 * MIB, Size(0..=1024 * GIB);
        /// For batches that have been read ahead, or that several readers behind the tail want.
        read_cache: u64 = 32 * MIB, Size(0..=1024 * GIB);
        /// For compaction's maps of keys.
        compaction: u64 = 128 * MIB, Size(KIB..=1024 * GIB);
        /// While others wait for memory, a peer that holds some and makes no progress for this long
        /// is closed.
        patience: Duration = SECOND, Time(10 * MILLISECOND..=DAY);
    }

    /// Expiry, over all topics.
    retention: RetentionSettings {
        /// Whether all expiry is suspended.
        paused: bool = false, Switch;
    }

    /// Rewriting segments without the records that are no longer needed.
    compaction: CompactionSettings {
        /// How many partitions it works on at once.
        threads: usize = 2, Number(1..=16);
        /// The most bytes that it reads and writes in a second, unless the disk is full.
        rate: u64 = 256 * MIB, Size(KIB..=1024 * GIB);
    }

    /// Reading stored records again, to find damage before a reader does.
    scrub: ScrubSettings {
        /// The pause between passes. `None` turns scrubbing off.
        interval: Option<Duration> = Some(DAY), OrNone(Time(MILLISECOND..=CENTURY));
        /// The most bytes that it reads in a second.
        rate: u64 = 8 * MIB, Size(KIB..=1024 * GIB);
    }

    /// Consumer groups.
    groups: GroupSettings {
        /// How long a bookmark is kept after its last commit and after its group's last member
        /// left. `None` is for ever.
        bookmark_ttl: Option<Duration> = None, OrNone(Time(MILLISECOND..=CENTURY));
        /// How long an empty classic Kafka group waits for more members before it first rebalances.
        initial_rebalance_delay: Duration = 3 * SECOND, Time(Duration::ZERO..=DAY);
    }

    /// Idempotent producers.
    producers: ProducerSettings {
        /// How long a partition remembers a producer that has stopped writing to it.
        ttl: Duration = DAY, Time(SECOND..=CENTURY);
    }

    /// Transactions.
    transactions: TransactionSettings {
        /// How long a transaction may stay open, unless its producer asks for another time.
        timeout: Duration = 60 * SECOND, Time(MILLISECOND..=7 * DAY);
        /// The longest that a producer may ask for.
        max_timeout: Duration = 900 * SECOND, Time(MILLISECOND..=7 * DAY);
        /// How long a transactional id outlives its last use.
        id_ttl: Duration = 7 * DAY, Time(SECOND..=CENTURY);
    }

    /// Stopping the broker.
    shutdown: ShutdownSettings {
        /// How long requests in progress get to finish.
        timeout: Duration = 10 * SECOND, Time(Duration::ZERO..=DAY);
    }

    /// What a new topic gets unless it asks for something else.
    topic: NewTopicSettings {
        /// How many partitions.
        partitions: u32 = 1, Number(1..=10_000_000_u32);
    } + {
        /// The topic settings that were given as `topic.NAME`, by name, in canonical form.
        defaults: BTreeMap<String, String>
    }
}

/// Text that is never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret")
    }
}

/// How severe a log message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogLevel {
    /// Something failed.
    Error,
    /// Something needs attention.
    Warn,
    /// Starts, stops and changes.
    Info,
    /// Detail for finding a fault.
    Debug,
    /// Everything.
    Trace,
}

const LOG_LEVELS: OneOf<LogLevel> = OneOf(&[
    ("error", LogLevel::Error),
    ("warn", LogLevel::Warn),
    ("info", LogLevel::Info),
    ("debug", LogLevel::Debug),
    ("trace", LogLevel::Trace),
]);

/// How log messages are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    /// A line of text each.
    Text,
    /// A line of JSON each.
    Json,
}

const LOG_FORMATS: OneOf<LogFormat> =
    OneOf(&[("text", LogFormat::Text), ("json", LogFormat::Json)]);
