//! Groups and their bookmarks.

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidelog_broker::access::{Access, DeletedGroup};
use tidelog_broker::{MemberDescription, NewBookmark, PartitionLag};
use tidelog_coordinator::group::GroupState;
use tidelog_protocol::{Offset, Result};

use super::cursor::Cursor;
use super::lag::TotalLag;
use super::reply::{encode_error, invalid, to_json, to_list};

fn encode_state(state: GroupState) -> &'static str {
    match state {
        GroupState::Empty => "empty",
        GroupState::Stable => "stable",
        GroupState::Rebalancing => "rebalancing",
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Listing {
    lag: bool,
}

pub async fn list(access: Access, Listing { lag }: Listing) -> Result<Bytes> {
    let mut groups = Vec::new();
    for it in access.list_groups().await? {
        let state = encode_state(it.state);
        let mut fields =
            json!({ "name": it.name, "state": state, "members": it.members, "topics": it.topics });
        if lag && let Some(group) = access.group(&it.name)?.find().await? {
            let total = TotalLag::of(&access.partition_lags(&group).await).exact();
            fields["lag"] = total.map(|it| it.records).into();
            fields["lag_ms"] = total.map(|it| it.age.as_millis() as u64).into();
        }
        groups.push(fields);
    }
    Ok(to_list("groups", groups.into_iter()))
}

#[derive(Serialize)]
struct Description {
    name: String,
    state: &'static str,
    members: Vec<Value>,
    offsets: Vec<Progress>,
}

#[derive(Serialize)]
struct Progress {
    topic: String,
    partition: u32,
    committed: Option<u64>,
    start_offset: u64,
    end_offset: u64,
    lag: Option<u64>,
    lag_ms: Option<u64>,
    expires_in_ms: Option<u64>,
    member: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Value>,
}

fn encode_lag(
    PartitionLag { topic, partition, bookmark, member, progress }: PartitionLag,
) -> Progress {
    let (error, progress) =
        (progress.as_ref().err().map(encode_error), progress.unwrap_or_default());
    Progress {
        topic: topic.def.name().to_owned(),
        partition,
        committed: bookmark.map(|it| it.offset),
        start_offset: progress.start.0,
        end_offset: progress.end.0,
        lag: error.is_none().then_some(progress.lag),
        lag_ms: error.is_none().then_some(progress.age.as_millis() as u64),
        expires_in_ms: progress.expires_in.map(|left| left.as_millis() as u64),
        member,
        error,
    }
}

fn encode_member(
    access: &Access,
    MemberDescription { id, metadata, partitions, is_away: away, .. }: MemberDescription,
) -> Value {
    let partitions = partitions.iter().filter_map(|log| {
        Some(json!({ "topic": access.topic_by_id(log.topic)?.def.name(), "partition": log.partition }))
    });
    json!({
        "id": id,
        "static_id": metadata.static_id,
        "client_name": metadata.client_name,
        "address": metadata.address,
        "away": away,
        "partitions": Value::from_iter(partitions),
    })
}

pub async fn describe(access: Access, name: String) -> Result<Bytes> {
    let group = access.group(&name)?.describe().await?;
    let members = access.describe_members(&group).into_iter();
    let members = members.map(|it| encode_member(&access, it)).collect();
    let offsets = access.partition_lags(&group).await.into_iter().map(encode_lag).collect();
    Ok(to_json(Description { name, state: encode_state(group.state()), members, offsets }))
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deletion {
    topic: Option<String>,
    #[serde(default)]
    dry_run: bool,
}

pub async fn delete(access: Access, name: String, query: Deletion) -> Result<Bytes> {
    let DeletedGroup { bookmarks, topics } = match query.topic {
        None => access.delete_group(&name, query.dry_run).await?,
        Some(_) if query.dry_run => {
            return Err(invalid("`dry_run` is for deleting a whole group, so nothing was done"));
        }
        Some(topic) => access.delete_bookmarks(&name, &[access.topic(&topic, "")?]).await?,
    };
    Ok(to_json(json!({ "bookmarks": bookmarks, "topics": topics })))
}

pub async fn bookmarks(access: Access, name: String) -> Result<Bytes> {
    let all = access.group(&name)?.bookmarks().committed().await?.into_iter().map(|it| {
        json!({
            "topic": it.topic.def.name(),
            "partition": it.partition,
            "offset": it.bookmark.offset,
            "metadata": it.bookmark.metadata,
            "commit_time": it.bookmark.commit_time,
        })
    });
    Ok(to_list("bookmarks", all))
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Commit {
    cursor: Option<String>,
    bookmarks: Vec<Bookmark>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Bookmark {
    topic: String,
    partition: u32,
    offset: u64,
    #[serde(default)]
    metadata: String,
    #[serde(default, skip_serializing, rename = "commit_time")]
    _commit_time: IgnoredAny,
}

impl Commit {
    pub fn at(cursor: String) -> Commit {
        Commit { cursor: Some(cursor), bookmarks: Vec::new() }
    }

    /// Returns once the bookmarks are durable.
    pub async fn store(self, access: &Access, group: String) -> Result<()> {
        let stored = access.run_async(|access| async move {
            let bookmarks = self.decode(&access)?;
            access.commit_to(&group, None)?.commit(None, bookmarks).await
        });
        stored.await?.committed().await
    }

    fn decode(self, access: &Access) -> Result<Vec<NewBookmark>> {
        if self.cursor.is_none() && self.bookmarks.is_empty() {
            return Err(invalid("a commit has a `cursor`, or some `bookmarks`"));
        }
        let mut all = match &self.cursor {
            Some(text) => Cursor::parse(text)?.bookmarks(access)?,
            None => Vec::new(),
        };
        for Bookmark { topic, partition, offset, metadata, .. } in self.bookmarks {
            let (topic, offset) = (access.topic(&topic, "")?, Offset(offset));
            all.push(NewBookmark { topic, partition, offset, epoch: 0, metadata, lease: 0 });
        }
        Ok(all)
    }
}
