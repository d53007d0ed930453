//! The `Admin` service.

use tidelog_broker::access::Access;
use tidelog_broker::cluster::NodeId;
use tidelog_coordinator::catalog::{Alteration, NewTopic, TopicDef};
use tidelog_proto::v1::admin_server::Admin;
use tidelog_proto::v1::*;
use tidelog_protocol::{ErrorKind, Result};
use tonic::Request;

use super::convert::decode_from;
use super::transactions::encode_metadata;
use super::{Reply, Service, cluster, reply};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[tonic::async_trait]
impl Admin for Service {
    async fn get_info(&self, _: Request<GetInfoRequest>) -> Reply<GetInfoResponse> {
        let limits = &self.access.settings().limits;
        reply(Ok(GetInfoResponse {
            version: VERSION.to_owned(),
            max_batch_bytes: limits.batch_bytes,
            max_request_bytes: limits.request_bytes,
            max_decompressed_bytes: limits.decompressed_bytes,
            clustered: self.access.settings().is_clustered(),
        }))
    }

    async fn get_status(&self, _: Request<GetStatusRequest>) -> Reply<GetStatusResponse> {
        self.call_async(encode_status).await
    }

    async fn get_cluster(&self, request: Request<GetClusterRequest>) -> Reply<GetClusterResponse> {
        let (request, ports, local_ip) = (request.into_inner(), self.ports, self.local_ip);
        self.call_async(|access| cluster::describe(access, request, ports, local_ip)).await
    }

    async fn set_node_duty(
        &self,
        request: Request<SetNodeDutyRequest>,
    ) -> Reply<SetNodeDutyResponse> {
        self.call_async(|access| cluster::set_duty(access, request.into_inner())).await
    }

    async fn balance_cluster(
        &self,
        request: Request<BalanceClusterRequest>,
    ) -> Reply<BalanceClusterResponse> {
        self.call_async(|access| cluster::balance(access, request.into_inner())).await
    }

    async fn create_topic(
        &self,
        request: Request<CreateTopicRequest>,
    ) -> Reply<CreateTopicResponse> {
        let CreateTopicRequest { name, partitions, replicas, settings, if_not_exists } =
            request.into_inner();
        self.call_async(|access| async move {
            let new = NewTopic { name, partitions, replicas, settings };
            let (topic, created) = access.create_topic(new, if_not_exists).await?;
            Ok(CreateTopicResponse { topic: Some(encode_topic(&access, &topic.def)), created })
        })
        .await
    }

    async fn list_topics(&self, _: Request<ListTopicsRequest>) -> Reply<ListTopicsResponse> {
        self.call(|access| {
            let topics = access.topics().into_iter().map(|topic| encode_topic(access, &topic.def));
            Ok(ListTopicsResponse { topics: topics.collect() })
        })
        .await
    }

    async fn get_topic(&self, request: Request<GetTopicRequest>) -> Reply<GetTopicResponse> {
        let topic = self.access.topic(&request.get_ref().name, "");
        reply(topic.map(|it| GetTopicResponse { topic: Some(encode_topic(&self.access, &it.def)) }))
    }

    async fn describe_topic(
        &self,
        request: Request<DescribeTopicRequest>,
    ) -> Reply<DescribeTopicResponse> {
        self.call_async(|access| async move {
            let topic = access.topic(&request.get_ref().name, "")?;
            let all = (0..).zip(access.describe_partitions(&topic).await);
            let partitions = all.map(|(partition, stats)| {
                let error = stats.clone().err().map(Into::into);
                let (stats, placement) = (stats.unwrap_or_default(), topic.placement(partition));
                let ids = |nodes: Vec<NodeId>| nodes.into_iter().map(|node| node.0).collect();
                PartitionState {
                    partition,
                    start_offset: stats.start.0,
                    end_offset: stats.high_watermark.0,
                    records: stats.records,
                    bytes: stats.bytes,
                    segments: stats.segments,
                    stable_offset: stats.last_stable.0,
                    held_by: stats.held_by.unwrap_or_default(),
                    leader: placement.leader.map(|node| node.0),
                    replicas: ids(placement.replicas),
                    in_sync: ids(placement.in_sync),
                    error,
                }
            });
            let partitions = partitions.collect();
            Ok(DescribeTopicResponse { topic: Some(encode_topic(&access, &topic.def)), partitions })
        })
        .await
    }

    async fn alter_topic(&self, request: Request<AlterTopicRequest>) -> Reply<AlterTopicResponse> {
        let AlterTopicRequest { name, partitions, replicas, set, unset, dry_run } =
            request.into_inner();
        self.call_async(|access| async move {
            let change = Alteration { partitions, replicas, set, unset };
            let altered = access.alter_topic(&name, &change, dry_run).await?;
            Ok(AlterTopicResponse {
                topic: Some(encode_topic(&access, &altered.def)),
                records_removed: altered.records_removed,
                records_compacted: altered.records_compacted,
                records_unexamined: altered.records_unexamined,
            })
        })
        .await
    }

    async fn delete_topic(
        &self,
        request: Request<DeleteTopicRequest>,
    ) -> Reply<DeleteTopicResponse> {
        self.call_async(|access| async move {
            access.delete_topic(&request.get_ref().name).await.map(|()| DeleteTopicResponse {})
        })
        .await
    }

    async fn trim_topic(&self, request: Request<TrimTopicRequest>) -> Reply<TrimTopicResponse> {
        let TrimTopicRequest { name, partitions, before, dry_run } = request.into_inner();
        self.call_async(|access| async move {
            let topic = access.topic(&name, "")?;
            let before = before.filter(|position| position.at.is_some()).ok_or_else(|| {
                ErrorKind::InvalidArgument.because("a trim needs `before`, the new start")
            })?;
            let trimmed =
                access.trim(&topic, &partitions, decode_from(Some(before)), dry_run).await?;
            let partitions = trimmed.into_iter().map(|it| Trimmed {
                partition: it.partition,
                old_start_offset: it.old_start.0,
                start_offset: it.start.0,
                records: it.records,
            });
            Ok(TrimTopicResponse { partitions: partitions.collect() })
        })
        .await
    }

    async fn compact_topic(
        &self,
        request: Request<CompactTopicRequest>,
    ) -> Reply<CompactTopicResponse> {
        self.call_async(|access| async move {
            let topic = access.topic(&request.get_ref().name, "")?;
            let [before, after] = access.compact(&topic).await?;
            Ok(CompactTopicResponse {
                records_before: before.records,
                records_after: after.records,
                bytes_before: before.bytes,
                bytes_after: after.bytes,
            })
        })
        .await
    }
}

fn encode_topic(access: &Access, topic: &TopicDef) -> Topic {
    let shown = access.with_visible_settings(topic);
    let time_limit = |limit: Option<std::time::Duration>| {
        limit.filter(|_| !topic.settings.overrides_times).map(|it| it.as_millis() as u64)
    };
    Topic {
        name: topic.name().to_owned(),
        id: topic.id.to_string(),
        partitions: topic.partitions(),
        settings: shown.map(TopicDef::all_settings).unwrap_or_default(),
        overridden: shown.into_iter().flat_map(TopicDef::overridden).cloned().collect(),
        max_batch_bytes: access.max_batch_bytes(topic),
        compacted: topic.settings.compact,
        max_time_ahead_ms: time_limit(topic.settings.max_time_ahead),
        max_time_behind_ms: time_limit(topic.settings.max_time_behind),
    }
}

async fn encode_status(access: Access) -> Result<GetStatusResponse> {
    let status = access.status(|_, _| {}).await?;
    let data_dir = access.is_admin().then(|| access.settings().data.dir.to_string_lossy());
    let outages = status.outages.into_iter().map(|outage| Outage {
        topic: outage.topic,
        partition: outage.partition,
        error: Some(outage.why.into()),
    });
    Ok(GetStatusResponse {
        version: VERSION.to_owned(),
        uptime_ms: status.uptime.as_millis() as u64,
        data_dir: data_dir.unwrap_or_default().into_owned(),
        free_bytes: status.free_bytes,
        stored_bytes: status.stored_bytes,
        topics: status.topics as u64,
        partitions: status.partitions as u64,
        groups: status.groups as u64,
        outages: outages.collect(),
        certificate_error: access.certificate_error().unwrap_or_default(),
        disk: match status.disk {
            tidelog_broker::DiskState::Ok => DiskState::Ok,
            tidelog_broker::DiskState::Low => DiskState::Low,
            tidelog_broker::DiskState::Full => DiskState::Full,
        }
        .into(),
        oldest_transaction: status.oldest_transaction.map(|(id, it)| encode_metadata(id, it)),
        worst_lag: status.worst_lag.map(|(group, lag, progress)| Lag {
            group,
            topic: lag.topic.def.name().to_owned(),
            partition: lag.partition,
            lag: progress.lag,
            lag_ms: progress.age.as_millis() as u64,
        }),
    })
}
