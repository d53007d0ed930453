//! The routes that only a coordinator's node can answer: those of groups and of transactions.
//!
//! The node that takes a request parses it into a [`CoordinatorRequest`]. The coordinator's node, which
//! may be the same one, turns that into the body of the reply.

use bytes::Bytes;
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tidelog_broker::access::{Access, Coordinator};
use tidelog_broker::threads;
use tidelog_protocol::Result;

use super::groups::{self, Commit, Deletion, Listing};
use super::reply::{Reply, to_json, with_json};
use super::request::{Caller, Json, Name, Query};
use super::{seek, transactions};
use crate::net::forwarding::Task;
use crate::net::{Peer, Shared};

#[derive(Serialize, Deserialize)]
pub enum CoordinatorRequest {
    ListGroups(Listing),
    DescribeGroup { group: String },
    DeleteGroup { group: String, deletion: Deletion },
    ListBookmarks { group: String },
    Commit { group: String, commit: Commit },
    Seek { group: String, seek: seek::Request },
    ListTransactions,
    DescribeTransaction { id: String },
    AbortTransaction { id: String },
}

impl Task for CoordinatorRequest {
    const NAME: &str = "http-request";
    type Reply = Bytes;

    fn coordinator(&self) -> Coordinator {
        match self {
            Self::ListTransactions
            | Self::DescribeTransaction { .. }
            | Self::AbortTransaction { .. } => Coordinator::Transactions,
            _ => Coordinator::Groups,
        }
    }

    fn is_repeatable(&self) -> bool {
        matches!(
            self,
            Self::ListGroups(_)
                | Self::DescribeGroup { .. }
                | Self::ListBookmarks { .. }
                | Self::ListTransactions
                | Self::DescribeTransaction { .. }
        )
    }

    async fn run(self, shared: &Shared, access: &Access, _: &Peer) -> Result<Bytes> {
        let is_survey = matches!(self, Self::ListGroups(_) | Self::ListTransactions);
        let own = access.clone();
        let work = match self {
            Self::Commit { group, commit } => {
                return commit.store(access, group).await.map(|()| to_json(json!({})));
            }
            Self::ListGroups(listing) => groups::list(own, listing).boxed(),
            Self::DescribeGroup { group } => groups::describe(own, group).boxed(),
            Self::DeleteGroup { group, deletion } => groups::delete(own, group, deletion).boxed(),
            Self::ListBookmarks { group } => groups::bookmarks(own, group).boxed(),
            Self::Seek { group, seek } => seek::seek(own, group, seek).boxed(),
            Self::ListTransactions => transactions::list(own).boxed(),
            Self::DescribeTransaction { id } => transactions::describe(own, id).boxed(),
            Self::AbortTransaction { id } => transactions::abort(own, id).boxed(),
        };
        if is_survey { shared.survey(work).await } else { threads::run_async(work).await }
    }
}

async fn answer(caller: Caller, request: CoordinatorRequest) -> Reply {
    Ok(with_json(caller.on_coordinator(request).await?))
}

pub async fn list_groups(caller: Caller, Query(listing): Query<Listing>) -> Reply {
    answer(caller, CoordinatorRequest::ListGroups(listing)).await
}

pub async fn describe_group(caller: Caller, Name(group): Name) -> Reply {
    answer(caller, CoordinatorRequest::DescribeGroup { group }).await
}

pub async fn delete_group(
    caller: Caller,
    Name(group): Name,
    Query(deletion): Query<Deletion>,
) -> Reply {
    answer(caller, CoordinatorRequest::DeleteGroup { group, deletion }).await
}

pub async fn list_bookmarks(caller: Caller, Name(group): Name) -> Reply {
    answer(caller, CoordinatorRequest::ListBookmarks { group }).await
}

pub async fn commit(caller: Caller, Name(group): Name, Json(commit): Json<Commit>) -> Reply {
    answer(caller, CoordinatorRequest::Commit { group, commit }).await
}

pub async fn seek_group(
    caller: Caller,
    Name(group): Name,
    Json(seek): Json<seek::Request>,
) -> Reply {
    answer(caller, CoordinatorRequest::Seek { group, seek }).await
}

pub async fn list_transactions(caller: Caller) -> Reply {
    answer(caller, CoordinatorRequest::ListTransactions).await
}

pub async fn describe_transaction(caller: Caller, Name(id): Name) -> Reply {
    answer(caller, CoordinatorRequest::DescribeTransaction { id }).await
}

pub async fn abort_transaction(caller: Caller, Name(id): Name) -> Reply {
    answer(caller, CoordinatorRequest::AbortTransaction { id }).await
}
