//! Runs compression and decompression on blocking threads, off the runtime's workers.

/// A batch up to this size takes about as long to compress or decompress as to hand to a thread.
pub(crate) const SMALL_BYTES: usize = 8 << 10;

/// Runs `work` on the blocking pool.
pub(crate) async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
