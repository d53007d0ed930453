//! The `Groups` service, which keeps groups' members and bookmarks.
//!
//! Each group is a state machine of the coordinator crate. This service locks one group, gives it the
//! time and the topics, stores what it decides, and wakes the requests that wait for its members.

mod bookmarks;
mod lag;
mod members;
mod pending;
mod seek;
mod table;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{MappedRwLockWriteGuard, RwLockWriteGuard};
use parking_lot::{Mutex, RwLock};
use tidelog_coordinator::catalog::{MAX_SUGGESTIONS_TRIED, not_found};
use tidelog_coordinator::group::classic::NewMemberIds;
use tidelog_coordinator::group::{Group, Step, StepOutput, TopicList, check_name};
use tidelog_coordinator::state::Changes;
use tidelog_protocol::{Error, ErrorKind, Resource, Result, Right};
use tidelog_storage::folder::Replica;
use tidelog_storage::log::LogId;
use tidelog_storage::partition::Admissions;

pub use bookmarks::{NewBookmark, PartitionBookmark, for_native_reader, in_current_epoch};
pub use lag::{GetProgress, PartitionLag, Progress};
pub use members::MemberDescription;
pub use pending::GetPendingBookmarks;
pub use seek::{Move, PlanMove, Seek, SeekTo};
pub use table::Waiters;

use crate::accounts::{Accounts, Published};
use crate::background::BackgroundTask;
use crate::commit::PendingCommit;
use crate::partitions::Partitions;
use crate::running_clock::RunningClock;
use crate::state_log::InternalLog;
use table::{Entry, Selection, Table};

/// A thread that holds a group's lock may take any of these locks except `table`. A thread that holds
/// one of these must not lock a group.
pub struct Groups {
    log: InternalLog,
    /// `None` until the log is first replayed.
    table: Mutex<Option<Arc<Table>>>,
    partitions: Arc<Partitions>,
    accounts: Arc<Accounts>,
    /// Which producers may commit bookmarks in a transaction, and the log's leader epoch in which that holds.
    admissions: RwLock<(u64, Admissions)>,
    /// In a cluster, the log's epoch and the topics' version as of the last search for deleted topics.
    swept: Mutex<(u64, u64)>,
    clock: Mutex<RunningClock>,
    topics: Mutex<Arc<TopicList>>,
    pub new_member_ids: Mutex<NewMemberIds>,
}

impl Groups {
    pub fn open(partitions: &Arc<Partitions>, accounts: &Arc<Accounts>) -> Arc<Groups> {
        Arc::new(Groups {
            log: InternalLog::open(&partitions.storage, partitions.first_role(), LogId::BOOKMARKS),
            table: Mutex::default(),
            partitions: partitions.clone(),
            accounts: accounts.clone(),
            admissions: RwLock::default(),
            swept: Mutex::default(),
            clock: Mutex::default(),
            topics: Mutex::default(),
            new_member_ids: Mutex::default(),
        })
    }

    pub fn background_tasks(self: &Arc<Self>) -> Vec<BackgroundTask> {
        let expire = |this: Arc<Self>| async move { this.expire_bookmarks().await };
        vec![
            BackgroundTask::new("bookmark expiry", Duration::from_secs(1), self, expire),
            BackgroundTask::local("tending groups", Duration::from_millis(250), self, Groups::tick),
        ]
    }

    pub fn outage(&self) -> Option<Error> {
        self.log.outage()
    }

    pub fn replica(&self) -> &Arc<Replica> {
        &self.log.replica
    }

    /// The admissions of the log's present leader epoch. Another node may have led it since the last ones.
    pub fn admissions(&self) -> MappedRwLockWriteGuard<'_, Admissions> {
        let (mut admissions, epoch) = (self.admissions.write(), self.replica().watermarks().epoch);
        if self.partitions.cluster.is_some() && admissions.0 != epoch {
            *admissions = (epoch, Admissions::default());
        }
        RwLockWriteGuard::map(admissions, |(_, admissions)| admissions)
    }

    /// Whether this node runs the coordinator now.
    fn is_active(&self) -> bool {
        self.log.serving_epoch().is_ok()
    }
    /// Looks at one group. A group that does not exist looks empty.
    pub fn read<T>(&self, name: &str, read: impl FnOnce(&Group) -> Result<T>) -> PendingCommit<T> {
        self.read_or_wait(name, |group, _| read(group))
    }

    /// Like [`Groups::read`], for a request that may have to wait for the group to change.
    pub fn read_or_wait<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Group, &mut Waiters) -> Result<T>,
    ) -> PendingCommit<T> {
        self.with_table(|table| table.with_group(name, |it| read(&it.group, &mut it.waiters)))
    }

    /// Collects what `read` makes of each group, in the order of their names. The groups are read
    /// one after another, and not all at one moment.
    pub fn read_all<T>(&self, mut read: impl FnMut(&Group) -> Option<T>) -> PendingCommit<Vec<T>> {
        let mut all = Vec::new();
        let visited = self.with_table(|table| {
            table.for_each(Selection::All, |Entry { group, .. }| {
                all.extend(group.exists().then(|| read(group)).flatten());
                Ok(())
            })
        });
        visited.map(|()| all)
    }

    /// Lets one group take a step, and stores what it decides. If `decide` fails, nothing changes.
    pub fn step<T>(
        &self,
        name: &str,
        decide: impl FnOnce(&Group, &mut Step) -> Result<T>,
    ) -> PendingCommit<T> {
        self.with_table(|table| table.with_group(name, |entry| self.run_step(table, entry, decide)))
    }

    /// Like [`Groups::step`], but fails if the group does not exist.
    pub fn step_existing<T>(
        &self,
        name: &str,
        decide: impl FnOnce(&Group, &mut Step) -> Result<T>,
    ) -> PendingCommit<T> {
        let found = self.step(name, |it, step| it.exists().then(|| decide(it, step)).transpose());
        self.or_not_found(name, found)
    }

    /// Lets each of the selected groups take a step of its own.
    fn step_each(
        &self,
        selection: Selection,
        mut decide: impl FnMut(&Group, &mut Step),
    ) -> PendingCommit<()> {
        let mut decide = |group: &Group, step: &mut Step| {
            decide(group, step);
            Ok(())
        };
        self.with_table(|table| {
            table.for_each(selection, |it| self.run_step(table, it, &mut decide))
        })
    }

    fn run_step<T>(
        &self,
        table: &Table,
        entry: &mut Entry,
        decide: impl FnOnce(&Group, &mut Step) -> Result<T>,
    ) -> Result<T> {
        let (settings, topics) = (&self.partitions.settings, self.topic_list());
        let mut step = Step {
            now: self.now(),
            time_of_day: self.partitions.now(),
            topics: &topics,
            limits: &settings.limits,
            initial_rebalance_delay: settings.groups.initial_rebalance_delay,
            group_count: table.group_count(),
            sessions: &mut entry.sessions,
            output: StepOutput { changes: Changes::at(table.end()), ..StepOutput::default() },
        };
        let value = decide(&entry.group, &mut step)?;
        let output = step.output;
        table.store(entry, output, &settings.limits).map(|()| value)
    }

    /// Gives the outcome of `read` or `step` for a group that must exist. Their closure returns `None`
    /// if it does not, and the error then suggests which name was meant.
    pub fn or_not_found<T>(&self, name: &str, found: PendingCommit<Option<T>>) -> PendingCommit<T> {
        if matches!(found.peek(), Ok(None)) {
            return self.with_table(|table| {
                let names = table.names(MAX_SUGGESTIONS_TRIED);
                let error = not_found(ErrorKind::GroupNotFound, "group", name, names.iter());
                table.after_all(check_name(name).and(Err(error)))
            });
        }
        found.map(|value| value.expect("the group was found"))
    }

    fn with_table<T>(&self, work: impl FnOnce(&Table) -> PendingCommit<T>) -> PendingCommit<T> {
        PendingCommit::ready(self.table()).and_then(|table| work(&table))
    }

    /// The groups, which are replayed first if the log has been recovered since the last call. Like a
    /// restart, that gives every member a new session, since none could be heard meanwhile.
    fn table(&self) -> Result<Arc<Table>> {
        let mut table = self.table.lock();
        let epoch = self.log.serving_epoch()?;
        match &*table {
            Some(current) if current.epoch == epoch => Ok(current.clone()),
            _ => Ok(table.insert(Arc::new(Table::replay(&self.log)?)).clone()),
        }
    }

    fn now(&self) -> Duration {
        self.clock.lock().read(self.partitions.env().clock.elapsed())
    }

    fn topic_list(&self) -> Arc<TopicList> {
        let mut list = self.topics.lock();
        let Published { accounts, version } = self.accounts.published();
        let version = version + self.partitions.topics_version();
        if list.version != version {
            let topics = self.partitions.topics();
            let all =
                topics.iter().map(|it| (it.def.name().to_owned(), it.def.id, it.def.partitions()));
            *list = Arc::new(TopicList::new(version, all).guarded_by(move |user, topic| {
                let allows = |user| accounts.allows(user, Right::Read, Resource::Topic, topic);
                accounts.is_open() || accounts.user(user).is_some_and(allows)
            }));
        }
        list.clone()
    }

    /// Evicts silent members, and assigns new partitions.
    pub fn tick(&self) -> Result<()> {
        // The outage was logged when it began, and the status shows it.
        if !self.is_active() {
            // The requests that wait here have to look for the new coordinator, and this wakes them.
            self.table.lock().take_if(|_| self.replica().watermarks().follows);
            return Ok(());
        }
        let now = self.now();
        self.new_member_ids.lock().expire(now);

        self.step_each(Selection::Ticked, Group::tick).uncommitted()
    }
}
