//! The `Groups` service.

use std::collections::BTreeSet;

use tidelog_broker::access::{Access, DeletedGroup};
use tidelog_broker::{MemberDescription, NewBookmark, PartitionLag, Seek, SeekTo};
use tidelog_coordinator::group;
use tidelog_proto::v1::groups_server::Groups;
use tidelog_proto::v1::*;
use tidelog_protocol::{ErrorKind, Offset, Result};
use tidelog_storage::log::LogId;
use tonic::Request;

use super::convert::{decode_from, encode_bookmark};
use super::transactions::decode_producer;
use super::{Reply, Service, members, reply};

#[tonic::async_trait]
impl Groups for Service {
    async fn join(&self, request: Request<JoinRequest>) -> Reply<JoinResponse> {
        self.call_pending(move |access| members::join(access, request.into_inner())).await
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Reply<HeartbeatResponse> {
        reply(members::heartbeat(self, request.into_inner()).await)
    }

    async fn leave(&self, request: Request<LeaveRequest>) -> Reply<LeaveResponse> {
        let LeaveRequest { group, member_id, keep_place } = request.into_inner();
        self.call_pending(move |it| {
            Ok(it.member_of(&group)?.leave(&member_id, keep_place).map(|()| LeaveResponse {}))
        })
        .await
    }

    async fn commit(&self, request: Request<CommitRequest>) -> Reply<CommitResponse> {
        let CommitRequest { group, bookmarks, member_id, transaction } = request.into_inner();
        let stored = self.access.run_async(|access| async move {
            let producer = decode_producer(transaction.as_ref())?;
            let bookmarks =
                bookmarks.into_iter().map(|bookmark| decode_bookmark(&access, bookmark));
            let bookmarks = bookmarks.collect::<Result<_>>()?;
            let member = Some(&*member_id).filter(|id| !id.is_empty());
            access.commit_to(&group, producer.as_ref())?.commit(member, bookmarks).await
        });
        reply(async { stored.await?.committed().await.map(|()| CommitResponse {}) }.await)
    }

    async fn get_bookmarks(
        &self,
        request: Request<GetBookmarksRequest>,
    ) -> Reply<GetBookmarksResponse> {
        let GetBookmarksRequest { group, topics, stable } = request.into_inner();
        self.call_async(|access| async move {
            let ids = topics.iter().map(|name| Ok(access.topic(name, "")?.def.id));
            let ids = ids.collect::<Result<BTreeSet<_>>>()?;
            let is_wanted = |topic| ids.is_empty() || ids.contains(&topic);
            let view = access.group(&group)?;
            if stable {
                let unstable = view.unstable_bookmarks().committed().await?;
                if unstable.iter().any(|log| is_wanted(log.topic)) {
                    let why =
                        format!("a transaction may yet move the bookmarks of group {group:?}");
                    return Err(ErrorKind::TransactionPending.because(why));
                }
            }
            let mut all = view.bookmarks().committed().await?;
            all.retain(|entry| is_wanted(entry.topic.def.id));
            let all =
                all.into_iter().map(|it| encode_bookmark(&it.topic, it.partition, it.bookmark));
            Ok(GetBookmarksResponse { bookmarks: all.collect() })
        })
        .await
    }

    async fn list_groups(&self, _: Request<ListGroupsRequest>) -> Reply<ListGroupsResponse> {
        self.call_async(|access| async move {
            let summaries = access.list_groups().await?.into_iter().map(|group| GroupSummary {
                name: group.name,
                topics: Vec::from_iter(group.topics),
                state: encode_state(group.state).into(),
                members: group.members as u32,
            });
            Ok(ListGroupsResponse { groups: summaries.collect() })
        })
        .await
    }

    async fn describe_group(
        &self,
        request: Request<DescribeGroupRequest>,
    ) -> Reply<DescribeGroupResponse> {
        let name = request.into_inner().group;
        self.call_async(|access| async move {
            let group = access.group(&name)?.describe().await?;
            let members = access.describe_members(&group).into_iter();
            Ok(DescribeGroupResponse {
                name,
                progress: access.partition_lags(&group).await.into_iter().map(encode_lag).collect(),
                state: encode_state(group.state()).into(),
                members: members.map(|it| encode_member(&access, it)).collect(),
            })
        })
        .await
    }

    async fn seek(&self, request: Request<SeekRequest>) -> Reply<SeekResponse> {
        let SeekRequest { group, topic, partitions, to, dry_run, force } = request.into_inner();
        self.call_async(|access| async move {
            let missing =
                || ErrorKind::InvalidArgument.because("a seek needs a position or a shift");
            let to = match to.ok_or_else(missing)? {
                seek_request::To::Position(to) => SeekTo::Position(decode_from(Some(to))),
                seek_request::To::Shift(by) => SeekTo::Shift(by),
            };
            let seek = Seek { partitions: &partitions, to, dry_run, force };
            let moves = access.seek(&group, &*access.topic(&topic, "")?, seek).await?;
            let moves = moves.into_iter().map(|it| Move {
                partition: it.partition,
                old_offset: it.old.map(|old| old.0),
                new_offset: it.new.0,
                skipped: it.skipped,
                repeated: it.repeated,
            });
            Ok(SeekResponse { moves: moves.collect() })
        })
        .await
    }

    async fn delete_group(
        &self,
        request: Request<DeleteGroupRequest>,
    ) -> Reply<DeleteGroupResponse> {
        let DeleteGroupRequest { group, topics } = request.into_inner();
        self.call_async(|access| async move {
            let topics = topics.iter().map(|name| access.topic(name, ""));
            let DeletedGroup { bookmarks, topics } =
                access.delete_bookmarks(&group, &topics.collect::<Result<Vec<_>>>()?).await?;
            Ok(DeleteGroupResponse { bookmarks: bookmarks as u64, job_topics: topics })
        })
        .await
    }
}

fn decode_bookmark(access: &Access, bookmark: Bookmark) -> Result<NewBookmark> {
    Ok(NewBookmark {
        topic: access.topic(&bookmark.topic, &bookmark.topic_id)?,
        partition: bookmark.partition,
        offset: Offset(bookmark.offset),
        epoch: bookmark.epoch,
        metadata: bookmark.metadata,
        lease: bookmark.lease,
    })
}

fn encode_state(state: group::GroupState) -> GroupState {
    match state {
        group::GroupState::Empty => GroupState::Empty,
        group::GroupState::Stable => GroupState::Stable,
        group::GroupState::Rebalancing => GroupState::Rebalancing,
    }
}

fn encode_lag(lag: PartitionLag) -> Progress {
    let PartitionLag { topic, partition, bookmark, member, progress } = lag;
    let error = progress.clone().err().map(Into::into);
    let progress = progress.unwrap_or_default();
    Progress {
        uncommitted: bookmark.is_none(),
        bookmark: Some(encode_bookmark(&topic, partition, bookmark.unwrap_or_default())),
        start_offset: progress.start.0,
        end_offset: progress.end.0,
        lag: progress.lag,
        lag_ms: progress.age.as_millis() as u64,
        expires_in_ms: progress.expires_in.map(|left| left.as_millis() as u64),
        member_id: member.unwrap_or_default(),
        error,
    }
}

fn encode_member(access: &Access, member: MemberDescription) -> Member {
    let name = |log: LogId| {
        let topic = access.topic_by_id(log.topic)?.def.name().to_owned();
        Some(TopicPartition { topic, partition: log.partition })
    };
    let metadata = member.metadata;
    Member {
        id: member.id,
        static_id: metadata.static_id,
        client_name: metadata.client_name,
        address: metadata.address,
        topics: metadata.subscription.topics,
        patterns: metadata.subscription.patterns,
        partitions: member.partitions.into_iter().filter_map(name).collect(),
        finishing: member.finishing.into_iter().filter_map(name).collect(),
        away: member.is_away,
    }
}
