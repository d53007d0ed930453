//! Browser sessions. A session is a login that is stored under a random cookie. Sessions are kept
//! only in memory, so a restart ends them all.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tidelog_coordinator::accounts::Hash;
use tidelog_protocol::{ErrorKind, Result};

use super::Access;
use super::login::Login;

pub const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// Beyond this many sessions, the least recently used one is forgotten.
const MAX_SESSIONS: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();

/// The login of each session, by a hash of its cookie, so that the time of a look-up reveals
/// nothing about any cookie.
pub struct Sessions(Mutex<LruCache<Vec<u8>, Login>>);

impl Sessions {
    pub fn new() -> Sessions {
        Sessions(Mutex::new(LruCache::sparse(MAX_SESSIONS)))
    }
}

fn key(cookie: &str) -> Vec<u8> {
    Hash::Sha256.sign(cookie.as_bytes(), b"session")
}

impl Access {
    /// Starts a session for the caller's login, and returns its cookie. Returns `None` if the
    /// caller has not logged in.
    pub fn begin_session(&self) -> Option<String> {
        let (cookie, end) =
            (self.nonce() + &self.nonce(), self.now().0 + SESSION_LIFETIME.as_millis() as i64);
        let login =
            Login { session_end: Some(Arc::new(AtomicI64::new(end))), ..self.0.login.clone()? };
        self.control().sessions.0.lock().put(key(&cookie), login);
        Some(cookie)
    }

    pub fn resume_session(&self, cookie: &str) -> Result<Access> {
        let login = self.control().sessions.0.lock().get(&key(cookie)).cloned();
        if login.is_none() && !self.control().is_open() {
            return Err(ErrorKind::Unauthenticated.because("the session is over; log in again"));
        }
        Ok(self.with_login(login))
    }

    pub fn end_session(&self, cookie: &str) {
        let login = self.control().sessions.0.lock().pop(&key(cookie));
        login.and_then(|it| it.session_end).iter().for_each(|end| end.store(i64::MIN, Relaxed));
    }
}
