//! CreateAcls 1 to 3. The user has to exist.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;

use super::acls::{ACL, Acl};
use super::prelude::*;

impl Api for CreateAclsRequest {
    const SERVED: RangeInclusive<i16> = 1..=3;
    const FIELDS: &[Field] = &[each(ACL)];

    async fn answer(self, call: Call) -> CreateAclsResponse {
        call.blocking(move |call| {
            let results = self.creations.into_iter().map(|wanted| {
                let Refusal { code, message } = Refusal::in_outcome(&create(&call.broker, wanted));
                AclCreationResult::default().with_error_code(code).with_error_message(message)
            });
            CreateAclsResponse::default().with_results(results.collect())
        })
        .await
    }
}

fn create(broker: &Access, wanted: AclCreation) -> Result<(), Refusal> {
    broker.require_admin()?;
    let acl = Acl {
        resource_type: wanted.resource_type,
        name: Some(wanted.resource_name),
        pattern_type: wanted.resource_pattern_type,
        principal: Some(wanted.principal),
        host: Some(wanted.host),
        operation: wanted.operation,
        permission: wanted.permission_type,
    };
    Ok(broker.grant(acl.to_rule()?)?)
}
