//! Waiting for a condition, so that no test sleeps for a guessed time.

use std::time::{Duration, Instant};

/// How long anything may take. It is generous, because it is there to end a hang on a busy machine
/// and never to assert speed.
pub const DEADLINE: Duration = Duration::from_secs(120);

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// What a condition returns: a `bool`, or an `Option` of something to hand to the test.
pub trait Outcome {
    type Value;

    fn met(self) -> Option<Self::Value>;
}

impl Outcome for bool {
    type Value = ();

    fn met(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn met(self) -> Option<T> {
        self
    }
}

/// Polls until `condition` is true or `Some`. `what` completes "gave up waiting until ...".
#[track_caller]
pub fn eventually<O: Outcome>(what: &str, mut condition: impl FnMut() -> O) -> O::Value {
    let start = Instant::now();
    loop {
        if let Some(value) = condition().met() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting until {what}");
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// [`eventually`] for an `async ||` closure. The deadline also ends a call that hangs.
pub async fn eventually_async<O: Outcome>(
    what: &str,
    mut condition: impl AsyncFnMut() -> O,
) -> O::Value {
    let polling = async {
        loop {
            if let Some(value) = condition().await.met() {
                return value;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    let outcome = tokio::time::timeout(DEADLINE, polling).await;
    outcome.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}
