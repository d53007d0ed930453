//! Ctrl-C and SIGTERM, which ask a command to end cleanly.

use std::io;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use crate::exit;

/// How long a clean end may take.
const GRACE: Duration = Duration::from_secs(10);
/// A signal this soon after the first is the same one: `timeout` and other wrappers pass on a
/// signal that the whole process group gets too.
const DEBOUNCE: Duration = Duration::from_millis(500);

/// Returns a future that completes at the first signal. A task keeps watching, and exits with
/// status 1 after [`GRACE`] or at another Ctrl-C, so that a hung broker cannot make the command
/// unstoppable.
pub fn stop_requested() -> Result<oneshot::Receiver<()>> {
    let (mut signals, (request, requested)) = (Signals::listen()?, oneshot::channel());
    tokio::spawn(async move {
        signals.next().await;
        let _ = request.send(());
        let [interrupt, _] = &mut signals.0;
        let second = async {
            tokio::time::sleep(DEBOUNCE).await;
            interrupt.recv().now_or_never();
            interrupt.recv().await
        };
        let _ = tokio::time::timeout(GRACE, second).await;
        exit::note(
            "error: gave up on a clean end; is the broker away? A group may read its last records again",
        );
        std::process::exit(1);
    });
    Ok(requested)
}

/// A listener for Ctrl-C and SIGTERM. Every listener receives every signal.
pub struct Signals([Signal; 2]);

impl Signals {
    pub fn new() -> io::Result<Signals> {
        Ok(Signals([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    /// Like [`Signals::new`], with an error that says what failed.
    pub fn listen() -> Result<Signals> {
        Signals::new().map_err(|error| anyhow!("cannot catch signals: {error}"))
    }

    /// Waits for a signal, and returns its name.
    pub async fn next(&mut self) -> &'static str {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => "SIGINT",
            _ = terminate.recv() => "SIGTERM",
        }
    }

    /// Completes at a second signal, or [`GRACE`] after the first.
    pub async fn run_out(mut self) {
        self.next().await;
        tokio::time::sleep(DEBOUNCE).await;
        while self.next().now_or_never().is_some() {}
        let _ = tokio::time::timeout(GRACE - DEBOUNCE, self.next()).await;
    }
}
