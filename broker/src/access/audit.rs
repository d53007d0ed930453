//! The audit log: a line of JSON for each login, refusal and change. It never holds a secret.
//!
//! The line for a change is synced before the change is acknowledged. The lines for logins and
//! refusals are written in the background.
//!
//! The file is rotated by size, so two limits keep a busy client from pushing out the lines of
//! others. A login or refusal that repeats is written only once a minute, unless it is a wrong
//! guess. A user with too many refusals and failed changes in one minute is *muted*: no more of
//! them are written in that minute.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tidelog_coordinator::accounts::Mismatch;
use tidelog_protocol::Error;
use tokio::time::Instant;

use super::{Access, AccessControl, Origin};
use crate::broker::Broker;
use crate::meters::Meters;
use crate::threads;

const REPEAT_INTERVAL: Duration = Duration::from_secs(60);
/// The most recent events, and the most users, that are tracked for those limits.
const MAX_TRACKED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// The most failures that are written for one user in one interval.
const MAX_FAILURES: u32 = 100;
/// Further lines are dropped, and counted in the metrics, while this many wait to be written.
const MAX_WAITING_LINES: usize = 4096;
/// The length at which a caller's text is cut. No valid name or setting is longer.
const MAX_TEXT_BYTES: usize = 256;
const MAX_DETAILS_BYTES: usize = 8 << 10;

pub struct Audit {
    path: Option<PathBuf>,
    max_bytes: u64,
    meters: Arc<Meters>,
    waiting: Mutex<Vec<String>>,
    /// When each recent event was last written.
    recent: Mutex<LruCache<String, Instant>>,
    /// The failures of each user in the current interval.
    failures: Mutex<LruCache<String, Failures>>,
    /// Whether the last write failed. This lock is held during each write, so writes never overlap.
    is_failing: Mutex<bool>,
}

struct Failures {
    since: Instant,
    count: u32,
}

/// Cuts a caller's text to a length that is safe to repeat in a log or an error.
pub fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

/// Opens the file. It is opened again for each write, so that another program may rotate it.
fn open(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
    file.map_err(|cause| {
        io::Error::new(cause.kind(), format!("cannot write audit.file {path:?}: {cause}"))
    })
}

impl Audit {
    pub fn open(broker: &Broker) -> io::Result<Arc<Audit>> {
        let (settings, meters) = (&broker.settings, broker.meters.clone());
        let path = settings.audit.file.as_ref().map(|it| settings.data.dir.join(it));
        // A wrong path is reported at start-up, but a full disk must not keep the broker from
        // starting.
        if let Some(Err(error)) = path.as_deref().map(open)
            && error.kind() != io::ErrorKind::StorageFull
        {
            return Err(error);
        }
        let (waiting, is_failing) = Default::default();
        let max_bytes = settings.audit.max_bytes;
        let recent = Mutex::new(LruCache::sparse(MAX_TRACKED));
        let failures = Mutex::new(LruCache::sparse(MAX_TRACKED));
        Ok(Arc::new(Audit { path, max_bytes, meters, waiting, recent, failures, is_failing }))
    }

    /// Whether the event `key` has not been written in the last interval. If so, it counts as
    /// written now.
    fn is_first_in_interval(&self, key: String) -> bool {
        let mut recent = self.recent.lock();
        let is_first = recent.get(&key).is_none_or(|last| last.elapsed() >= REPEAT_INTERVAL);
        if is_first {
            recent.put(key, Instant::now());
        }
        is_first
    }

    /// Counts a failure, and returns how many the user has had in this interval.
    fn count_failure(&self, user: &str) -> u32 {
        let mut failures = self.failures.lock();
        let none = || Failures { since: Instant::now(), count: 0 };
        let recent = failures.get_or_insert_mut(user.to_owned(), none);
        if recent.since.elapsed() >= REPEAT_INTERVAL {
            *recent = none();
        }
        recent.count = recent.count.saturating_add(1);
        recent.count
    }

    fn write_later(self: &Arc<Audit>, line: String) {
        let mut waiting = self.waiting.lock();
        if waiting.len() >= MAX_WAITING_LINES {
            return self.meters.lost_audit_events.add(1);
        }
        waiting.push(line);
        if waiting.len() == 1 {
            let this = self.clone();
            threads::spawn_in_background(Box::new(move || this.write(None)));
        }
    }

    /// Writes the waiting lines, followed by the line of a `change`. Only a change makes this sync
    /// the file.
    fn write(&self, change: Option<String>) {
        let (mut is_failing, must_sync) = (self.is_failing.lock(), change.is_some());
        let mut lines = std::mem::take(&mut *self.waiting.lock());
        lines.extend(change);
        let Some(path) = self.path.as_ref().filter(|_| !lines.is_empty()) else { return };
        let outcome = self.append(path, lines.concat().as_bytes(), must_sync);
        if let Err(error) = &outcome {
            self.meters.lost_audit_events.add(lines.len() as u64);
            if !*is_failing {
                tracing::error!(%error, "events are missing from the audit log until it can be written");
            }
        }
        *is_failing = outcome.is_err();
    }

    fn append(&self, path: &Path, bytes: &[u8], must_sync: bool) -> io::Result<()> {
        let mut file = open(path)?;
        let found = file.metadata()?;
        // A pipe or a device, such as standard output, cannot be rotated or synced.
        if !found.is_file() {
            return file.write_all(bytes);
        }
        let mut len = found.len();
        if len >= self.max_bytes {
            fs::rename(path, path.with_added_extension("1"))?;
            (file, len) = (open(path)?, 0);
        }
        // A failed write is cut off again, because half a line would spoil the next line too.
        file.write_all(bytes).inspect_err(|_| drop(file.set_len(len)))?;
        if must_sync { file.sync_data() } else { Ok(()) }
    }
}

impl AccessControl {
    /// Writes the lines that are still waiting. This blocks.
    pub fn flush_audit(&self) {
        self.audit.write(None);
    }

    /// Records a change that the broker made without a caller. This blocks.
    pub fn audit_without_caller(&self, event: &str, details: Value) {
        self.audit.write(Some(self.line(event, "ok", None, None, details)));
    }

    fn line(
        &self,
        event: &str,
        outcome: &str,
        user: Option<&str>,
        origin: Option<Origin>,
        details: Value,
    ) -> String {
        let time = jiff::Timestamp::from_millisecond(self.broker.now().0).unwrap_or_default();
        let fits = details.to_string().len() <= MAX_DETAILS_BYTES;
        let line = json!({
            "time": format!("{time:.3}"),
            "event": event,
            "outcome": outcome,
            "user": user,
            "listener": origin.map(|it| it.listener.as_str()),
            "address": origin.map(|it| it.address.to_string()),
            "details": if fits { details } else { abridged(details) },
        });
        format!("{line}\n")
    }
}

/// Shortens oversized details by cutting the text of each field.
fn abridged(details: Value) -> Value {
    let fields = details.as_object().into_iter().flatten();
    let start = |value: &Value| {
        clip(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)).to_owned()
    };
    fields.map(|(key, value)| (key.clone(), start(value))).collect()
}

impl Access {
    /// Counts a failure of the caller's, and returns true if the caller is muted.
    fn is_muted(&self) -> bool {
        let (control, Some(user)) = (self.control(), self.user_name()) else { return false };
        let count = control.audit.count_failure(user);
        if count == MAX_FAILURES + 1 {
            self.audit_in_background("muted", "failed", Some(user), json!({}), false);
        }
        count > MAX_FAILURES
    }

    /// Queues a line to be written in the background. With `skip_repeats`, the line is left out if
    /// the same event was written in the last interval.
    fn audit_in_background(
        &self,
        event: &str,
        outcome: &str,
        user: Option<&str>,
        details: Value,
        skip_repeats: bool,
    ) {
        let (control, origin) = (self.control(), self.0.origin);
        let key = || format!("{} {:?} {user:?} {details}", origin.address.ip(), origin.listener);
        if control.audit.path.is_some()
            && (!skip_repeats || control.audit.is_first_in_interval(key()))
            && !(outcome == "denied" && self.is_muted())
        {
            control.audit.write_later(control.line(event, outcome, user, Some(origin), details));
        }
    }

    pub(super) fn audit_login(&self, user: &str, method: &str, mismatch: Option<Mismatch>) {
        let has_succeeded = mismatch.is_none();
        let meters = self.control().meters().of(self.0.origin.listener);
        if has_succeeded { &meters.logins } else { &meters.failed_logins }.add(1);
        // An unknown name is left out, because it may be a password that was typed in the wrong
        // place.
        let user =
            Some(user).filter(|name| self.broker().accounts.with(|it| it.user(name).is_some()));
        let outcome = if has_succeeded { "ok" } else { "failed" };
        let mut details = json!({ "method": method });
        if mismatch == Some(Mismatch::Outdated) {
            details["old_password"] = true.into();
        }
        // Every wrong guess gets a line. Other logins are not slowed down, so their repeats are
        // skipped to keep them from filling the file.
        let skip_repeats = mismatch != Some(Mismatch::Wrong);
        self.audit_in_background("login", outcome, user, details, skip_repeats);
    }

    pub(super) fn audit_refusal(&self, right: &str, resource: &str, name: &str) {
        let details = json!({ "right": right, "resource": resource, "name": name });
        self.audit_in_background("access", "denied", self.user_name(), details, true);
    }

    pub(super) fn audit_change(&self, event: &str, mut details: Value, error: Option<&Error>) {
        if let Some(error) = error {
            if self.is_muted() {
                return;
            }
            details["error"] = error.kind().name().into();
        }
        let (control, outcome) = (self.control(), if error.is_some() { "failed" } else { "ok" });
        let line = control.line(event, outcome, self.user_name(), Some(self.0.origin), details);
        control.audit.write(Some(line));
    }
}
