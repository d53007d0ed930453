//! DeleteTopics 1 to 6.

use super::prelude::*;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use uuid::Uuid;

impl Api for DeleteTopicsRequest {
    const SERVED: RangeInclusive<i16> = 1..=6;
    const FIELDS: &[Field] = fields! {
        topics: [name: STRING, topic_id: UUID].since(6), topic_names: [STRING].until(5),
        timeout_ms: INT32
    };

    async fn answer(self, call: Call) -> DeleteTopicsResponse {
        let by_name = self.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
        let wanted: Vec<_> =
            by_name.chain(self.topics.into_iter().map(|it| (it.name, it.topic_id))).collect();
        let results = call.answer_each(
            once_each(wanted, Clone::clone),
            move |call, ((name, id), is_alone)| async move {
                let topic = is_alone.and_then(|()| match (&name, id.is_nil()) {
                    (Some(name), true) => call.topic(name, id),
                    (None, false) => call.topic("", id),
                    _ => Err(Refusal::because(Code::InvalidRequest, "give a name or an id")),
                });
                let deleted = async {
                    let topic = topic?;
                    call.broker.delete_topic(topic.def.name()).await?;
                    Ok(topic)
                }
                .await;
                let Refusal { code, message } = Refusal::in_outcome(&deleted);
                let (name, id) =
                    deleted.map_or((name, id), |topic| (Some(name_of(&topic)), topic.def.id));
                DeletableTopicResult::default()
                    .with_name(name)
                    .with_topic_id(id)
                    .with_error_code(code)
                    .with_error_message(message)
            },
        );
        DeleteTopicsResponse::default().with_responses(results.await)
    }
}
