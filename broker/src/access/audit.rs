//! The audit log: a line of JSON for each login, refusal and change. It never holds a secret.
//!
//! A change's line is synced before the change is answered. The others are written in the background,
//! and one that repeats is written once a minute, and a user has only so many failures
//! written, so that a busy client cannot push the rest out.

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
use tidelog_protocol::Error;
use tokio::time::Instant;

use super::{Access, AccessControl, Origin};
use crate::broker::Broker;
use crate::meters::Meters;
use crate::threads;
use tidelog_coordinator::accounts::Mismatch;

const REPEAT_INTERVAL: Duration = Duration::from_secs(60);
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// For each user and interval.
const MAX_FAILURES: u32 = 100;
const MAX_WAITING_LINES: usize = 4096;
/// More than any valid name or setting has.
const MAX_TEXT_BYTES: usize = 256;
const MAX_DETAILS_BYTES: usize = 8 << 10;

pub struct Audit {
    path: Option<PathBuf>,
    max_bytes: u64,
    meters: Arc<Meters>,
    waiting: Mutex<Vec<String>>,
    recent: Mutex<LruCache<String, Instant>>,
    /// By user: when its interval began, and how many it has had since.
    failures: Mutex<LruCache<String, (Instant, u32)>>,
    /// Whether the last write failed. It is held through each.
    is_failing: Mutex<bool>,
}

/// As much of a caller's text as is worth repeating.
pub fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

/// It is opened for each write, so that another program may rotate it too.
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
        // A full disk must not stop a start.
        if let Some(Err(error)) = path.as_deref().map(open)
            && error.kind() != io::ErrorKind::StorageFull
        {
            return Err(error);
        }
        let (waiting, is_failing) = Default::default();
        let (max_bytes, recent) =
            (settings.audit.max_bytes, Mutex::new(LruCache::sparse(REMEMBERED)));
        let failures = Mutex::new(LruCache::sparse(REMEMBERED));
        Ok(Arc::new(Audit { path, max_bytes, meters, waiting, recent, failures, is_failing }))
    }

    /// Whether nothing has been written under `key` of late.
    fn is_news(&self, key: String) -> bool {
        let mut recent = self.recent.lock();
        let is_news = recent.get(&key).is_none_or(|last| last.elapsed() >= REPEAT_INTERVAL);
        if is_news {
            recent.put(key, Instant::now());
        }
        is_news
    }

    /// Tells how many that makes in this interval.
    fn count_failure(&self, user: &str) -> u32 {
        let mut failures = self.failures.lock();
        let (began, count) = failures.get_or_insert_mut(user.to_owned(), || (Instant::now(), 0));
        if began.elapsed() >= REPEAT_INTERVAL {
            (*began, *count) = (Instant::now(), 0);
        }
        *count = count.saturating_add(1);
        *count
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

    /// Writes the lines that wait, and then `change` durably.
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
        if !found.is_file() {
            return file.write_all(bytes);
        }
        let mut len = found.len();
        if len >= self.max_bytes {
            fs::rename(path, path.with_added_extension("1"))?;
            (file, len) = (open(path)?, 0);
        }
        // Half a line would spoil the next one too.
        file.write_all(bytes).inspect_err(|_| drop(file.set_len(len)))?;
        if must_sync { file.sync_data() } else { Ok(()) }
    }
}

impl AccessControl {
    /// Writes what is still waiting. This blocks.
    pub fn flush_audit(&self) {
        self.audit.write(None);
    }

    /// Records a change that no caller has made. This blocks.
    pub fn audit_own(&self, event: &str, details: Value) {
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
        let is_modest = details.to_string().len() <= MAX_DETAILS_BYTES;
        let line = json!({
            "time": format!("{time:.3}"),
            "event": event,
            "outcome": outcome,
            "user": user,
            "listener": origin.map(|it| it.listener.as_str()),
            "address": origin.map(|it| it.address.to_string()),
            "details": if is_modest { details } else { abridged(details) },
        });
        format!("{line}\n")
    }
}

/// Each field as the start of its JSON.
fn abridged(details: Value) -> Value {
    let fields = details.as_object().into_iter().flatten();
    let start = |value: &Value| {
        clip(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)).to_owned()
    };
    fields.map(|(key, value)| (key.clone(), start(value))).collect()
}

impl Access {
    /// Whether the caller has failed too often for this failure to be written.
    fn is_muted(&self) -> bool {
        let (control, Some(user)) = (self.control(), self.user_name()) else { return false };
        let count = control.audit.count_failure(user);
        if count == MAX_FAILURES + 1 {
            self.audit_soon("muted", "failed", Some(user), json!({}), false);
        }
        count > MAX_FAILURES
    }

    fn audit_soon(
        &self,
        event: &str,
        outcome: &str,
        user: Option<&str>,
        details: Value,
        may_skip: bool,
    ) {
        let (control, origin) = (self.control(), self.0.origin);
        let key = || format!("{} {:?} {user:?} {details}", origin.address.ip(), origin.listener);
        if control.audit.path.is_some()
            && (!may_skip || control.audit.is_news(key()))
            && !(outcome == "denied" && self.is_muted())
        {
            control.audit.write_later(control.line(event, outcome, user, Some(origin), details));
        }
    }

    pub(super) fn audit_login(&self, user: &str, method: &str, mismatch: Option<Mismatch>) {
        let has_succeeded = mismatch.is_none();
        let meters = self.control().meters().of(self.0.origin.listener);
        if has_succeeded { &meters.logins } else { &meters.failed_logins }.add(1);
        // A name that is no user's may be a password that was typed in the wrong place.
        let user =
            Some(user).filter(|name| self.broker().accounts.with(|it| it.user(name).is_some()));
        let outcome = if has_succeeded { "ok" } else { "failed" };
        let mut details = json!({ "method": method });
        if mismatch == Some(Mismatch::Outdated) {
            details["old_password"] = true.into();
        }
        // Only wrong guesses are slowed down, so the others could fill the file if each had a line.
        self.audit_soon("login", outcome, user, details, mismatch != Some(Mismatch::Wrong));
    }

    pub(super) fn audit_refusal(&self, right: &str, resource: &str, name: &str) {
        let details = json!({ "right": right, "resource": resource, "name": name });
        self.audit_soon("access", "denied", self.user_name(), details, true);
    }

    pub(super) fn audit_change(&self, event: &str, mut details: Value, error: Option<&Error>) {
        if let Some(error) = error {
            if self.is_muted() {
                return;
            }
            details["error"] = error.kind().name().into();
        }
        let (control, outcome) = (self.control(), if error.is_some() { "failed" } else { "ok" });
        control.audit.write(Some(control.line(
            event,
            outcome,
            self.user_name(),
            Some(self.0.origin),
            details,
        )));
    }
}
