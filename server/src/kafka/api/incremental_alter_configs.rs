//! IncrementalAlterConfigs 0 and 1, for topics.

use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;

use super::prelude::*;
use crate::kafka::settings;
use tidelog_coordinator::catalog::{Alteration, TopicDef};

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

    async fn answer(self, call: Call) -> IncrementalAlterConfigsResponse {
        let resources =
            once_each(self.resources, |it| (it.resource_type, it.resource_name.clone()));
        let validate_only = self.validate_only;
        let results = call.answer_each(resources, move |call, (it, is_alone)| async move {
            let resource = (it.resource_type, &*it.resource_name);
            let outcome = async {
                is_alone?;
                settings::alter(&call, resource, validate_only, |topic| plan(topic, &it)).await
            }
            .await;
            let Refusal { code, message } = Refusal::in_outcome(&outcome);
            AlterConfigsResourceResponse::default()
                .with_error_code(code)
                .with_error_message(message)
                .with_resource_type(it.resource_type)
                .with_resource_name(it.resource_name)
        });
        IncrementalAlterConfigsResponse::default().with_responses(results.await)
    }
}

fn plan(topic: &TopicDef, resource: &AlterConfigsResource) -> Result<Alteration, Refusal> {
    let mut change = Alteration::default();
    for config in &resource.configs {
        match config.config_operation {
            SET => settings::add(&mut change.set, &config.name, &config.value)?,
            DELETE => change.unset.push(config.name.to_string()),
            APPEND | SUBTRACT => settings::add(
                &mut change.set,
                &config.name,
                &Some(text(edit_list(topic, config)?)),
            )?,
            other => {
                return Err(Refusal::because(
                    Code::InvalidRequest,
                    format!("there is no operation {other}"),
                ));
            }
        }
    }
    Ok(change)
}

fn edit_list(topic: &TopicDef, config: &AlterableConfig) -> Result<String, Refusal> {
    let key = &*config.name;
    if !settings::is_list(key) {
        return Err(Refusal::because(Code::InvalidConfig, format!("{key:?} is not a list")));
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
