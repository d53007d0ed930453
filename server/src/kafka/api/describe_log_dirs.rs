//! DescribeLogDirs 1 to 4. A node lists its own copies. Its one folder's total size is left unknown.

use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};

use super::prelude::*;

const FIRST_WITH_ERROR: i16 = 3;

impl Api for DescribeLogDirsRequest {
    const SERVED: RangeInclusive<i16> = 1..=4;
    const FIELDS: &[Field] = fields! { topics: [topic: STRING, partitions: [INT32]] };

    async fn answer(self, call: &Call) -> DescribeLogDirsResponse {
        if let Err(error) = call.access.require_admin() {
            let code = if call.version >= FIRST_WITH_ERROR { Refusal::from(error).code } else { 0 };
            return DescribeLogDirsResponse::default().with_error_code(code);
        }
        let nodes = Nodes::of(call);
        let named = |wanted: DescribableLogDirTopic| {
            let topic = call.access.topic_named(&wanted.topic)?;
            Some(describe(&nodes, &topic, |index| wanted.partitions.contains(&index)))
        };
        let topics = match self.topics {
            None => call.access.topics().iter().map(|it| describe(&nodes, it, |_| true)).collect(),
            Some(wanted) => distinct(wanted, |it| it.topic.clone()).filter_map(named).collect(),
        };
        let folder = DescribeLogDirsResult::default()
            .with_log_dir(text(call.access.settings().data.dir.to_string_lossy()))
            .with_usable_bytes(call.access.free_bytes() as i64)
            .with_topics(topics);
        DescribeLogDirsResponse::default().with_results(vec![folder])
    }
}

fn describe(nodes: &Nodes, topic: &Topic, is_wanted: impl Fn(i32) -> bool) -> DescribeLogDirsTopic {
    let is_listed = |index: i32| is_wanted(index) && nodes.has_copy(topic, index as u32);
    let wanted = (0..).zip(topic.stats()).filter(|(index, _)| is_listed(*index));
    let partitions = wanted.filter_map(|(index, stats)| {
        let partition = DescribeLogDirsPartition::default().with_partition_index(index);
        Some(partition.with_partition_size(stats.ok()?.bytes as i64))
    });
    DescribeLogDirsTopic::default().with_name(name_of(topic)).with_partitions(partitions.collect())
}
