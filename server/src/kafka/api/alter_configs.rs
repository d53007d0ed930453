//! AlterConfigs 0 to 2, for topics. A setting that is left out returns to its default, except for
//! those that Kafka lacks, which a Kafka tool would not know to keep.

use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use tidelog_coordinator::catalog::{Alteration, TopicDef};

use super::prelude::*;
use crate::kafka::settings;

const TIDELOG_ONLY: [&str; 2] = ["durability", "retention.paused"];

impl Api for AlterConfigsRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;
    const FIELDS: &[Field] = fields! {
        resources: [
            resource_type: INT8, resource_name: STRING, configs: [name: STRING, value: STRING]
        ],
        validate_only: BOOL
    };

    async fn answer(self, call: &Call) -> AlterConfigsResponse {
        let mut results = Vec::new();
        for (wanted, is_unique) in
            once_each(self.resources, |it| (it.resource_type, it.resource_name.clone()))
        {
            let (kind, name) = (wanted.resource_type, &*wanted.resource_name);
            let alter = async {
                is_unique?;
                let change = plan(&settings::topic(call, kind, name)?.def, &wanted)?;
                Ok(call.access.alter_topic(name, &change, self.validate_only).await?)
            };
            let result = with_outcome!(AlterConfigsResourceResponse, &alter.await);
            results.push(result.with_resource_type(kind).with_resource_name(wanted.resource_name));
        }
        AlterConfigsResponse::default().with_responses(results)
    }
}

fn plan(topic: &TopicDef, resource: &AlterConfigsResource) -> Result<Alteration, Refusal> {
    let mut change = Alteration::default();
    let mut given = resource.configs.iter().filter(|it| it.value.is_some());
    given.try_for_each(|it| settings::add(&mut change.set, &it.name, &it.value))?;
    let left_out = topic.overridden().filter(|key| !change.set.contains_key(*key));
    change.unset = left_out.filter(|key| !TIDELOG_ONLY.contains(&key.as_str())).cloned().collect();
    Ok(change)
}
