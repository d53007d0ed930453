//! CreateAcls 1 to 3. As in Kafka, the user need not exist yet.
//!
//! A request's denials are stored first, and if one is refused then nothing is allowed. So a request
//! never opens what it meant to keep closed, even for a moment.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;

use super::acls::{ALLOW, Acl};
use super::prelude::*;

impl Api for CreateAclsRequest {
    const SERVED: RangeInclusive<i16> = 1..=3;
    const FIELDS: &[Field] = fields! {
        creations: [
            resource_type: INT8, resource_name: STRING, resource_pattern_type: INT8,
            principal: STRING, host: STRING, operation: INT8, permission_type: INT8
        ]
    };

    async fn answer(self, call: &Call) -> CreateAclsResponse {
        let outcomes = create_all(&call.access, self.creations).await;
        let results = outcomes.iter().map(|outcome| with_outcome!(AclCreationResult, outcome));
        CreateAclsResponse::default().with_results(results.collect())
    }
}

/// Returns the outcomes in the order of the request.
async fn create_all(access: &Access, creations: Vec<AclCreation>) -> Vec<Result<(), Refusal>> {
    let mut outcomes = Vec::from_iter(creations.iter().map(|_| Ok(())));
    let (allows, denials): (Vec<_>, Vec<_>) =
        creations.into_iter().enumerate().partition(|(_, it)| it.permission_type == ALLOW);
    for (index, denial) in denials {
        outcomes[index] = create(access, denial).await;
    }
    // A caller who is not an admin is told instead that it lacks the right.
    let is_blocked = access.is_admin() && outcomes.iter().any(Result::is_err);
    for (index, allow) in allows {
        outcomes[index] = if is_blocked {
            let why = "it was not stored, because a DENY in the same request was refused";
            refuse(Code::InvalidRequest, why)
        } else {
            create(access, allow).await
        };
    }
    outcomes
}

async fn create(access: &Access, wanted: AclCreation) -> Result<(), Refusal> {
    access.require_admin()?;
    let acl = Acl {
        resource_type: wanted.resource_type,
        name: Some(wanted.resource_name),
        pattern_type: wanted.resource_pattern_type,
        principal: Some(wanted.principal),
        host: Some(wanted.host),
        operation: wanted.operation,
        permission: wanted.permission_type,
    };
    Ok(access.add_rule(acl.to_rule()?).await?)
}
