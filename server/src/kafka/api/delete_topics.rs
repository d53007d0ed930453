//! DeleteTopics 1 to 6.

use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use uuid::Uuid;

use super::prelude::*;

impl Api for DeleteTopicsRequest {
    const SERVED: RangeInclusive<i16> = 1..=6;
    const FIELDS: &[Field] = fields! {
        topics: [name: STRING, topic_id: UUID].since(6), topic_names: [STRING].until(5),
        timeout_ms: INT32
    };

    async fn answer(self, call: &Call) -> DeleteTopicsResponse {
        let by_name = self.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
        let by_either = self.topics.into_iter().map(|topic| (topic.name, topic.topic_id));
        let mut results = Vec::new();
        for ((name, id), is_unique) in once_each(by_name.chain(by_either).collect(), Clone::clone) {
            let delete = async {
                is_unique?;
                let topic = match (&name, id.is_nil()) {
                    (Some(name), true) => call.topic_named(name),
                    (None, false) => call.topic("", id),
                    _ => refuse(Code::InvalidRequest, "give a name or an id"),
                }?;
                call.access.delete_topic(topic.def.name()).await.map_err(Refusal::of_controller)?;
                Ok(topic)
            };
            let deleted = delete.await;
            let result = with_outcome!(DeletableTopicResult, &deleted);
            let (name, id) = deleted.map_or((name, id), |it| (Some(name_of(&it)), it.def.id));
            results.push(result.with_name(name).with_topic_id(id));
        }
        DeleteTopicsResponse::default().with_responses(results)
    }
}
