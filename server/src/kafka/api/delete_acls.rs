//! DeleteAcls 1 to 3. A rule that several filters match is reported under the first.

use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use tidelog_protocol::Rule;

use super::acls::{Acl, filter_in, matching};
use super::prelude::*;

impl Api for DeleteAclsRequest {
    const SERVED: RangeInclusive<i16> = 1..=3;
    const FIELDS: &[Field] =
        &[Field::of(Type::Structs(DescribeAclsRequest::FIELDS)).named("filters")];

    async fn answer(self, call: &Call) -> DeleteAclsResponse {
        let filters = Vec::from_iter(self.filters.into_iter().map(|it| filter_in!(it)));
        let mut results = vec![DeleteAclsFilterResult::default(); filters.len()];
        // Denials are deleted last, so that nothing is allowed for a moment in between.
        for deny in [false, true] {
            for (filter, result) in filters.iter().zip(&mut results) {
                let rules = matching(&call.access, filter);
                let Refusal { code, message } = Refusal::in_outcome(&rules);
                (result.error_code, result.error_message) = (code, message);
                for rule in rules.unwrap_or_default() {
                    if rule.deny == deny {
                        result.matching_acls.push(delete(call, rule).await);
                    }
                }
            }
        }
        DeleteAclsResponse::default().with_filter_results(results)
    }
}

async fn delete(call: &Call, rule: Rule) -> DeleteAclsMatchingAcl {
    let acl = Acl::of(&rule);
    let outcome = call.access.revoke(rule).await.map_err(Into::into);
    with_outcome!(DeleteAclsMatchingAcl, &outcome)
        .with_resource_type(acl.resource_type)
        .with_resource_name(acl.name.unwrap_or_default())
        .with_pattern_type(acl.pattern_type)
        .with_principal(acl.principal.unwrap_or_default())
        .with_host(acl.host.unwrap_or_default())
        .with_operation(acl.operation)
        .with_permission_type(acl.permission)
}
