//! DescribeClientQuotas 0 and 1. Only named users have quotas, so no other entity matches.

use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use tidelog_coordinator::accounts::User;

use super::prelude::*;

const EXACT: i8 = 0;
const ANY: i8 = 2;
const USER: &str = "user";

impl Api for DescribeClientQuotasRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;
    const FIELDS: &[Field] = fields! {
        components: [entity_type: STRING, match_type: INT8, match: STRING], strict: BOOL
    };

    async fn answer(self, call: &Call) -> DescribeClientQuotasResponse {
        let described = describe(&call.access, &self);
        with_outcome!(DescribeClientQuotasResponse, &described).with_entries(described.ok())
    }
}

fn describe(
    access: &Access,
    request: &DescribeClientQuotasRequest,
) -> Result<Vec<EntryData>, Refusal> {
    access.require_admin()?;
    let fits = |user: &User| match &request.components[..] {
        [] => !request.strict,
        [ComponentData { entity_type, match_type, _match: name, .. }] if **entity_type == *USER => {
            *match_type == ANY || (*match_type == EXACT && name.as_deref() == Some(&user.name))
        }
        _ => false,
    };
    let all = access.users()?.into_iter().filter(fits).map(entry);
    Ok(all.filter(|it| !it.values.is_empty()).collect())
}

fn entry(user: User) -> EntryData {
    let rates =
        [("producer_byte_rate", user.produce_rate), ("consumer_byte_rate", user.fetch_rate)];
    let values = rates
        .into_iter()
        .filter(|(_, rate)| *rate > 0)
        .map(|(key, rate)| ValueData::default().with_key(text(key)).with_value(rate as f64));
    let entity =
        EntityData::default().with_entity_type(text(USER)).with_entity_name(Some(text(user.name)));
    EntryData::default().with_entity(vec![entity]).with_values(values.collect())
}
