//! What a single broker and a cluster have in common: waiting on them, and the end of a run.

use std::time::Instant;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::{DEADLINE, POLL, in_time};
use crate::workload::Workload;

pub trait UnderLoad {
    fn workload(&mut self) -> &mut Workload;

    /// Fails if a broker has died by itself.
    fn ensure_alive(&mut self) -> Result<()>;

    /// Waits until `awaited` names nothing more, and fails if a broker dies meanwhile.
    async fn until<Names: IntoIterator<Item = String>>(
        &mut self,
        what: &str,
        mut awaited: impl AsyncFnMut(&mut Self) -> Result<Names>,
    ) -> Result<()> {
        let start = Instant::now();
        loop {
            self.ensure_alive()?;
            let names = Vec::from_iter(awaited(self).await?);
            if names.is_empty() {
                return Ok(());
            }
            ensure!(start.elapsed() < DEADLINE, "waited in vain for {what}: {}", names.join(", "));
            sleep(POLL).await;
        }
    }

    /// Waits until every worker has got something more done.
    async fn progress(&mut self) -> Result<()> {
        let now = Instant::now();
        self.until("progress", async |it| Ok(it.workload().idle_since(now))).await
    }

    /// With the faults over, sees that everything works, and checks the history.
    async fn finish(&mut self) -> Result<()> {
        self.progress().await?;
        self.workload().stop()?;
        self.until("the writers to stop", async |it| Ok(it.workload().running())).await?;
        self.until("transactions to end", async |it| it.workload().held_back().await).await?;
        let client = self.workload().client().clone();
        let log = in_time("reading the log", self.workload().read_log(&client)).await?;
        let caught_up = self.until("the readers", async |it| Ok(it.workload().behind(&log))).await;
        // The audit reads the log again, as compaction may have overtaken a reader meanwhile.
        in_time("the audit", self.workload().audit()).await?;
        caught_up.inspect(|()| self.workload().discard_history())
    }
}
