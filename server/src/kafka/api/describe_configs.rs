//! DescribeConfigs 1 to 4. The broker shows those of Kafka's settings that clients rely on, read-only.
//! A setting is its own only synonym, and has no documentation.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use tidelog_broker::meters::Listener;
use tidelog_coordinator::catalog::check_name;

use super::prelude::*;
use crate::kafka::settings::{self, BROKER, SET_ON_BROKER, TOPIC};

impl Api for DescribeConfigsRequest {
    const SERVED: RangeInclusive<i16> = 1..=4;
    const FIELDS: &[Field] = fields! {
        resources: [resource_type: INT8, resource_name: STRING, configuration_keys: [STRING]],
        include_synonyms: BOOL, include_documentation: BOOL.since(3)
    };

    async fn answer(self, call: &Call) -> DescribeConfigsResponse {
        let resources = distinct(self.resources, |it| (it.resource_type, it.resource_name.clone()));
        let results = resources.map(|resource| {
            let configs = describe(call, &resource, self.include_synonyms);
            with_outcome!(DescribeConfigsResult, &configs)
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
                .with_configs(configs.unwrap_or_default())
        });
        DescribeConfigsResponse::default().with_results(results.collect())
    }
}

fn describe(
    call: &Call,
    resource: &DescribeConfigsResource,
    with_synonyms: bool,
) -> Result<Vec<DescribeConfigsResourceResult>, Refusal> {
    let (name, nodes) = (&*resource.resource_name, Nodes::of(call));
    let all: Vec<_> = match resource.resource_type {
        TOPIC => {
            call.access.require(Right::DescribeConfigs, Resource::Topic, name)?;
            check_name(name).map_err(|why| Refusal::because(Code::InvalidTopicException, why))?;
            let topic = call.topic_named(name)?;
            settings::describe(&topic.def, nodes.is_cluster().then_some(&*topic)).collect()
        }
        BROKER if name == nodes.own.0.to_string() => of_broker(call, &nodes).collect(),
        BROKER if !name.is_empty() => {
            let why = match nodes.is_cluster() {
                true => {
                    format!("this is node {}, and each node describes only itself", nodes.own.0)
                }
                false => format!("the only node is {}", nodes.own.0),
            };
            return refuse(Code::InvalidRequest, why);
        }
        // No other resource has settings.
        _ => Vec::new(),
    };
    let keys = resource.configuration_keys.as_deref().unwrap_or_default();
    let wanted =
        all.into_iter().filter(|(key, ..)| keys.is_empty() || keys.iter().any(|it| **it == **key));
    let configs = wanted.map(|(key, value, source)| {
        let kind = settings::type_of(&key, &value);
        let (key, value) = (text(key), Some(text(value)));
        let itself = || {
            DescribeConfigsSynonym::default()
                .with_name(key.clone())
                .with_value(value.clone())
                .with_source(source)
        };
        DescribeConfigsResourceResult::default()
            .with_synonyms(Vec::from_iter(with_synonyms.then(itself)))
            .with_name(key)
            .with_value(value)
            .with_read_only(resource.resource_type == BROKER)
            .with_config_source(source)
            .with_config_type(kind)
            .with_documentation(None)
    });
    Ok(configs.collect())
}

fn of_broker(call: &Call, nodes: &Nodes) -> impl Iterator<Item = (String, String, i8)> {
    let (settings, copies) = (call.settings(), nodes.copies(None));
    let pairs = settings.topic.defaults.iter().map(|(key, value)| (&**key, &**value));
    let of_topics = tidelog_config::TopicSettings::given(pairs).unwrap_or_default().to_map();
    let host =
        if call.host.contains(':') { format!("[{}]", call.host) } else { call.host.to_string() };
    let protocol = match (call.access_control.is_open(), call.uses_tls(Listener::Kafka)) {
        (true, false) => "PLAINTEXT",
        (true, true) => "SSL",
        (false, false) => "SASL_PLAINTEXT",
        (false, true) => "SASL_SSL",
    };
    let all = [
        ("advertised.listeners", format!("{protocol}://{host}:{}", call.port)),
        ("auto.create.topics.enable", settings.kafka.auto_create_topics.to_string()),
        ("broker.id", nodes.own.0.to_string()),
        ("compression.type", of_topics["compression.type"].clone()),
        ("default.replication.factor", copies.to_string()),
        ("delete.topic.enable", "true".to_owned()),
        ("log.cleanup.policy", of_topics["cleanup.policy"].clone()),
        ("log.message.timestamp.type", of_topics["message.timestamp.type"].clone()),
        ("log.retention.bytes", of_topics["retention.bytes"].clone()),
        ("log.retention.ms", of_topics["retention.ms"].clone()),
        ("log.segment.bytes", of_topics["segment.bytes"].clone()),
        ("message.max.bytes", settings.limits.batch_bytes.to_string()),
        ("min.insync.replicas", (copies / 2 + 1).to_string()),
        ("node.id", nodes.own.0.to_string()),
        ("num.partitions", settings.topic.partitions.to_string()),
        ("socket.request.max.bytes", settings.limits.request_bytes.to_string()),
    ];
    all.into_iter().map(|(key, value)| (key.to_owned(), value, SET_ON_BROKER))
}
