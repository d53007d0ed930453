//! The type on which every gRPC service is implemented.

use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;

use tidelog_broker::PendingCommit;
use tidelog_broker::access::Access;
use tidelog_proto::to_status;
use tidelog_protocol::Result;
use tonic::{Response, Status};

use crate::net::Shared;

/// Answers one call. It dereferences to what all listeners share.
pub struct Service {
    pub access: Access,
    pub shared: Arc<Shared>,
    /// The address at which the client has reached this broker.
    pub local_ip: IpAddr,
}

impl Deref for Service {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

pub type Reply<T> = Result<Response<T>, Status>;

impl Service {
    /// Answers a unary call from a thread that may block.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Access) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        reply(self.access.run(work).await)
    }

    /// Like [`Service::call`], for work that waits for commits.
    pub async fn call_async<T: Send, F>(&self, work: impl FnOnce(Access) -> F) -> Reply<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        reply(self.access.run_async(work).await)
    }

    /// Like [`Service::call`], for one step whose answer then waits for a commit.
    pub async fn call_pending<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Access) -> Result<PendingCommit<T>> + Send + 'static,
    ) -> Reply<T> {
        reply(self.access.run(work).await.map_err(to_status)?.committed().await)
    }
}

pub fn reply<T>(result: Result<T>) -> Reply<T> {
    result.map(Response::new).map_err(to_status)
}
