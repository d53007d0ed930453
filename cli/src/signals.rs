//! Ctrl-C and SIGTERM ask for a clean end.

use std::io;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::exit;

/// How long a clean end may take.
const GRACE: Duration = Duration::from_secs(10);
/// A signal this soon after the first is the same one: `timeout` and other wrappers pass on a
/// signal that the whole process group gets too.
const ECHO: Duration = Duration::from_millis(500);

/// Completes at the first signal. A task on another thread watches on, and ends the process with
/// status 1 after [`GRACE`] or at another Ctrl-C, so that a hung broker cannot make it unstoppable.
pub fn stop_requested() -> io::Result<oneshot::Receiver<()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (request, requested) = oneshot::channel();
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        let _ = request.send(());
        let impatience = async {
            tokio::time::sleep(ECHO).await;
            interrupt.recv().now_or_never();
            interrupt.recv().await
        };
        let _ = tokio::time::timeout(GRACE, impatience).await;
        exit::note(
            "error: gave up on a clean end; is the broker away? A group may read its last records again",
        );
        std::process::exit(1);
    });
    Ok(requested)
}
