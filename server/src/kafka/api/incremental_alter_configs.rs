//! IncrementalAlterConfigs 0 and 1, for topics. A broker has no setting that was made this way, so deleting
//! one succeeds and changes nothing. The tool that reassigns partitions does that when it has finished.

use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use tidelog_coordinator::catalog::{Alteration, TopicDef};

use super::prelude::*;
use crate::kafka::settings;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

impl Api for IncrementalAlterConfigsRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;
    const FIELDS: &[Field] = fields! {
        resources: [
            resource_type: INT8, resource_name: STRING,
            configs: [name: STRING, config_operation: INT8, value: STRING]
        ],
        validate_only: BOOL
    };

    async fn answer(self, call: &Call) -> IncrementalAlterConfigsResponse {
        let mut results = Vec::new();
        for (wanted, is_unique) in
            once_each(self.resources, |it| (it.resource_type, it.resource_name.clone()))
        {
            let (kind, name) = (wanted.resource_type, &*wanted.resource_name);
            let alter = async {
                is_unique?;
                if kind == settings::BROKER
                    && wanted.configs.iter().all(|it| it.config_operation == DELETE)
                {
                    return Ok(call.access.require_admin()?);
                }
                let change = plan(&settings::topic(call, kind, name)?.def, &wanted)?;
                Ok(call.access.alter_topic(name, &change, self.validate_only).await.map(drop)?)
            };
            let result = with_outcome!(AlterConfigsResourceResponse, &alter.await);
            results.push(result.with_resource_type(kind).with_resource_name(wanted.resource_name));
        }
        IncrementalAlterConfigsResponse::default().with_responses(results)
    }
}

fn plan(topic: &TopicDef, resource: &AlterConfigsResource) -> Result<Alteration, Refusal> {
    let mut change = Alteration::default();
    for config in &resource.configs {
        match config.config_operation {
            SET => settings::add(&mut change.set, &config.name, &config.value)?,
            DELETE => change.unset.push(config.name.to_string()),
            APPEND | SUBTRACT => {
                let list = Some(text(edit_list(topic, config)?));
                settings::add(&mut change.set, &config.name, &list)?;
            }
            other => return refuse(Code::InvalidRequest, format!("there is no operation {other}")),
        }
    }
    Ok(change)
}

fn edit_list(topic: &TopicDef, config: &AlterableConfig) -> Result<String, Refusal> {
    let key = &*config.name;
    if !settings::is_list(key) {
        return refuse(Code::InvalidConfig, format!("{key:?} is not a list"));
    }
    let (old, given) =
        (topic.all_settings().remove(key).unwrap_or_default(), or_empty(&config.value));
    let given: Vec<_> = given.split(',').map(str::trim).collect();
    let mut items: Vec<_> = old.split(',').filter(|it| !it.is_empty()).collect();
    if config.config_operation == APPEND {
        let new = Vec::from_iter(given.into_iter().filter(|it| !items.contains(it)));
        items.extend(new);
    } else {
        items.retain(|it| !given.contains(it));
    }
    Ok(items.join(","))
}
