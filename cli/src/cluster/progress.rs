//! Waiting for the cluster to carry out a change, and telling how far it has got.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use tidelog_client::{Admin, ClusterStatus, Retry};

use crate::escape;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const LINE_INTERVAL: Duration = Duration::from_secs(1);

/// Flatten this into a command's arguments.
#[derive(Clone, Copy, clap::Args)]
pub struct Wait {
    /// Return once the cluster has begun. It goes on by itself either way
    #[arg(long)]
    no_wait: bool,
}

impl Wait {
    /// Like [`until_done`], unless the user does not want to wait. Returns true if it is done.
    pub async fn until_done(
        self,
        admin: &Admin,
        left: impl FnMut(&ClusterStatus) -> Result<Option<String>>,
    ) -> Result<bool> {
        if !self.no_wait {
            until_done(admin, left).await?;
        }
        Ok(!self.no_wait)
    }
}

/// Polls until nothing is `left` to do, and prints what is to standard error whenever that changes. It waits
/// out any failure of nodes, since the change goes on once they are back.
pub async fn until_done(
    admin: &Admin,
    mut left: impl FnMut(&ClusterStatus) -> Result<Option<String>>,
) -> Result<ClusterStatus> {
    let (mut shown, mut shown_at) = (String::new(), None::<Instant>);
    loop {
        let line = match admin.cluster_status().await {
            Ok(status) if status.cut_off => {
                format!("node {} is cut off from the majority", status.answered_by)
            }
            Ok(status) => match left(&status)? {
                Some(line) => line,
                None => return Ok(status),
            },
            Err(error) if error.retry() == Retry::Never => return Err(error.into()),
            Err(error) => error.to_string(),
        };
        if line != shown && shown_at.is_none_or(|at| at.elapsed() >= LINE_INTERVAL) {
            let _ = writeln!(io::stderr(), "waiting: {}", escape::line(&line));
            (shown, shown_at) = (line, Some(Instant::now()));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
