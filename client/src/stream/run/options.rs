//! How a job runs. [`Job`](crate::stream::Job) says what each option means.

use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;

use crate::stream::Summary;
use crate::{Error, Reset};

type Hook<T> = Mutex<Box<dyn FnMut(&T) + Send>>;

pub struct Options {
    pub group: Option<String>,
    pub static_id: Option<String>,
    pub shards: Option<u32>,
    pub revision: String,
    pub reset: Reset,
    pub commit_interval: Duration,
    pub idle_after: Duration,
    pub session_timeout: Duration,
    pub transaction_timeout: Duration,
    pub max_entries: usize,
    pub state_dir: Option<PathBuf>,
    pub on_commit: Hook<Summary>,
    pub on_trouble: Hook<Error>,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            group: None,
            static_id: None,
            shards: None,
            revision: String::new(),
            reset: Reset::Fail,
            commit_interval: Duration::from_millis(100),
            idle_after: Duration::from_secs(30),
            session_timeout: Duration::from_secs(10),
            transaction_timeout: Duration::from_secs(10),
            max_entries: 5_000_000,
            state_dir: None,
            on_commit: Mutex::new(Box::new(|_| ())),
            on_trouble: Mutex::new(Box::new(|_| ())),
        }
    }
}

impl Options {
    pub fn report(&self, error: &Error) {
        self.on_trouble.lock()(error);
    }
}
