//! The `Groups` service.

use std::collections::BTreeSet;

use tidelog_proto::v1::groups_server::Groups;
use tidelog_proto::v1::*;
use tidelog_protocol::{ErrorKind, Offset, Result};
use tonic::Request;

use super::fetch::decode_from;
use super::{Reply, Service};
use crate::broker::{Broker, NewBookmark, Placed, SeekTo};

#[tonic::async_trait]
impl Groups for Service {
    async fn commit(&self, request: Request<CommitRequest>) -> Reply<CommitResponse> {
        let CommitRequest { group, bookmarks } = request.into_inner();
        self.call_held(move |broker| {
            let bookmarks = bookmarks.into_iter().map(|bookmark| decode_bookmark(broker, bookmark));
            let held = broker.commit(&group, bookmarks.collect::<Result<_>>()?)?;
            Ok(held.map(|()| CommitResponse {}))
        })
        .await
    }

    async fn get_bookmarks(
        &self,
        request: Request<GetBookmarksRequest>,
    ) -> Reply<GetBookmarksResponse> {
        let GetBookmarksRequest { group, topics } = request.into_inner();
        self.call_held(move |broker| {
            let ids = topics.iter().map(|name| Ok(broker.topic(name, "")?.def.id));
            let ids = ids.collect::<Result<BTreeSet<_>>>()?;
            let is_wanted = |placed: &Placed| ids.is_empty() || ids.contains(&placed.topic.def.id);
            Ok(broker.bookmarks(&group)?.map(|all| GetBookmarksResponse {
                bookmarks: all.into_iter().filter(is_wanted).map(encode_bookmark).collect(),
            }))
        })
        .await
    }

    async fn list_groups(&self, _: Request<ListGroupsRequest>) -> Reply<ListGroupsResponse> {
        let summary = |(name, topics)| GroupSummary { name, topics: Vec::from_iter(topics) };
        self.call_held(move |broker| {
            let groups = broker.list_groups()?;
            Ok(groups
                .map(|all| ListGroupsResponse { groups: all.into_iter().map(summary).collect() }))
        })
        .await
    }

    async fn describe_group(
        &self,
        request: Request<DescribeGroupRequest>,
    ) -> Reply<DescribeGroupResponse> {
        let name = request.into_inner().group;
        self.call(move |broker| {
            let progress = broker.describe_group(&name)?.into_iter().map(|(progress, placed)| {
                let error = progress.clone().err().map(Into::into);
                let progress = progress.unwrap_or_default();
                Progress {
                    bookmark: Some(encode_bookmark(placed)),
                    start_offset: progress.start.0,
                    end_offset: progress.end.0,
                    lag: progress.lag,
                    lag_ms: progress.age.as_millis() as u64,
                    error,
                }
            });
            Ok(DescribeGroupResponse { progress: progress.collect(), name })
        })
        .await
    }

    async fn seek(&self, request: Request<SeekRequest>) -> Reply<SeekResponse> {
        let SeekRequest { group, topic, partitions, to, dry_run } = request.into_inner();
        self.call(move |broker| {
            let to = match to {
                Some(seek_request::To::Position(to)) => SeekTo::Position(decode_from(Some(to))),
                Some(seek_request::To::Shift(by)) => SeekTo::Shift(by),
                None => {
                    return Err(
                        ErrorKind::InvalidArgument.because("a seek needs a position or a shift")
                    );
                }
            };
            let moves =
                broker.seek(&group, &*broker.topic(&topic, "")?, &partitions, to, dry_run)?;
            let moves = moves.into_iter().map(|it| Move {
                partition: it.partition,
                old_offset: it.old.map(|old| old.0),
                new_offset: it.new.0,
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
        self.call_held(move |broker| {
            let topics = topics.iter().map(|name| broker.topic(name, ""));
            let deleted = broker.delete_bookmarks(&group, &topics.collect::<Result<Vec<_>>>()?)?;
            Ok(deleted.map(|count| DeleteGroupResponse { bookmarks: count as u64 }))
        })
        .await
    }
}

fn decode_bookmark(broker: &Broker, bookmark: Bookmark) -> Result<NewBookmark> {
    Ok(NewBookmark {
        topic: broker.topic(&bookmark.topic, &bookmark.topic_id)?,
        partition: bookmark.partition,
        offset: Offset(bookmark.offset),
        epoch: bookmark.epoch,
        metadata: bookmark.metadata,
    })
}

fn encode_bookmark(Placed { topic, partition, bookmark }: Placed) -> Bookmark {
    Bookmark {
        topic: topic.def.name().to_owned(),
        partition,
        offset: bookmark.offset,
        epoch: bookmark.epoch,
        metadata: bookmark.metadata,
        commit_time: bookmark.commit_time,
        topic_id: topic.def.id.to_string(),
    }
}
