//! Several addresses, of which any one that answers is enough.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::{Error, ErrorKind, Result};

/// How long an address has to answer before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(200);

/// Splits a list at its commas. It returns at least one address, which may not be valid.
pub(crate) fn split(list: &str) -> Vec<&str> {
    if list.contains(',') { list.split(',').map(str::trim).collect() } else { vec![list] }
}

/// Starts the attempts one after another, and returns the first outcome that is not
/// [`Unavailable`](ErrorKind::Unavailable). If there is none, the error gives every reason.
pub(crate) async fn first_answer<T>(
    attempts: impl IntoIterator<Item = impl Future<Output = Result<T>>>,
) -> Result<T> {
    let (mut attempts, mut running) = (attempts.into_iter(), FuturesUnordered::new());
    let mut failures = Vec::new();
    loop {
        running.extend(attempts.next());
        match tokio::time::timeout(HEAD_START, running.next()).await {
            Ok(Some(Err(error))) if error.kind() == ErrorKind::Unavailable => failures.push(error),
            Ok(Some(outcome)) => return outcome,
            Ok(None) => break,
            Err(_) => {}
        }
    }
    if failures.len() == 1 {
        return Err(failures.remove(0));
    }
    let reasons = Vec::from_iter(failures.iter().map(Error::to_string)).join("; and ");
    Err(ErrorKind::Unavailable.because(format!("none of the addresses can be used: {reasons}")))
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures_util::FutureExt;

    use super::*;

    fn refused(kind: ErrorKind, why: &'static str) -> std::future::Ready<Result<u8>> {
        ready(Err(kind.because(why)))
    }

    #[test]
    fn spaces_are_allowed_only_around_commas() {
        assert_eq!((split("a:1, b:2"), split(" a:1")), (vec!["a:1", "b:2"], vec![" a:1"]));
    }

    #[tokio::test]
    async fn neither_a_dead_address_nor_a_silent_one_hides_a_live_one() {
        let dead = refused(ErrorKind::Unavailable, "dead").boxed();
        assert_eq!(first_answer([dead, pending().boxed(), ready(Ok(3)).boxed()]).await, Ok(3));
    }

    #[tokio::test]
    async fn a_wrong_login_is_not_tried_on_the_next_address() {
        let outcome = first_answer([refused(ErrorKind::Unauthenticated, "no"), ready(Ok(2))]).await;
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Unauthenticated);
    }

    #[tokio::test]
    async fn the_error_gives_every_reason() {
        let attempts = ["one", "two"].map(|why| refused(ErrorKind::Unavailable, why));
        let error = first_answer(attempts).await.unwrap_err();
        assert_eq!(error.to_string(), "none of the addresses can be used: one; and two");
    }
}
