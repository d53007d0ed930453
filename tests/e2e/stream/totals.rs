//! For jobs that count by key into the table `totals`, in copies that come and go.

use tidelog_client::Client;
use tidelog_client::stream::{Job, Summary};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::harness::eventually_async;

pub const KEYS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

/// A copy of a job that runs in the background.
pub struct Running {
    stop: oneshot::Sender<()>,
    task: JoinHandle<Summary>,
}

impl Running {
    pub fn start(job: Job, client: &Client) -> Running {
        let (client, (stop, stopped)) = (client.clone(), oneshot::channel());
        let stopped = async { drop(stopped.await) };
        let task = tokio::spawn(async move { job.run_until(&client, stopped).await.unwrap() });
        Running { stop, task }
    }

    pub async fn stop(self) -> Summary {
        drop(self.stop);
        self.task.await.unwrap()
    }
}

pub async fn every_key_reaches(client: &Client, total: usize) {
    let total = total.to_string();
    for key in KEYS {
        eventually_async("the total is right", async || {
            let found = client.get("totals", key).await.ok().flatten();
            found.is_some_and(|it| it.value() == Some(total.as_bytes()))
        })
        .await;
    }
}
