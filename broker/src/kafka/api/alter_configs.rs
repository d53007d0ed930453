//! AlterConfigs 0 to 2, for topics. A setting that is left out returns to its default, except for
//! those that Kafka lacks, which a Kafka tool would not know to keep.

use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;

use super::prelude::*;
use crate::catalog::Alteration;
use crate::kafka::settings;

const NOT_KAFKAS: [&str; 2] = ["durability", "retention.paused"];

impl Api for AlterConfigsRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;
    const FIELDS: &[Field] = &[each(&[I8, TEXT, each(&[TEXT, TEXT])]), BOOL];

    async fn answer(self, call: Call) -> AlterConfigsResponse {
        call.blocking(move |call| {
            let resources =
                once_each(self.resources, |it| (it.resource_type, it.resource_name.clone()));
            let results = resources.map(|(it, is_alone)| {
                let Refusal { code, message } = Refusal::in_outcome(
                    &is_alone.and_then(|()| alter(call, &it, self.validate_only)),
                );
                AlterConfigsResourceResponse::default()
                    .with_error_code(code)
                    .with_error_message(message)
                    .with_resource_type(it.resource_type)
                    .with_resource_name(it.resource_name)
            });
            AlterConfigsResponse::default().with_responses(results.collect())
        })
        .await
    }
}

fn alter(call: &Call, resource: &AlterConfigsResource, validate_only: bool) -> Result<(), Refusal> {
    settings::check_is_topic(resource.resource_type)?;
    let (topic, _) = call.partition(&resource.resource_name, 0)?;
    let mut change = Alteration::default();
    let mut given = resource.configs.iter().filter(|it| it.value.is_some());
    given.try_for_each(|it| settings::add(&mut change.set, &it.name, &it.value))?;
    let left_out = topic.def.overridden().filter(|key| !change.set.contains_key(*key));
    change.unset = left_out.filter(|key| !NOT_KAFKAS.contains(&key.as_str())).cloned().collect();
    Ok(call.broker.alter_topic(topic.def.name(), &change, validate_only).map(drop)?)
}
