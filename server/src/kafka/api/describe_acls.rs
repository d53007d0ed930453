//! DescribeAcls 1 to 3.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};

use super::acls::{Acl, filter_in, matching};
use super::prelude::*;

impl Api for DescribeAclsRequest {
    const SERVED: RangeInclusive<i16> = 1..=3;
    const FIELDS: &[Field] = fields! {
        resource_type_filter: INT8, resource_name_filter: STRING, pattern_type_filter: INT8,
        principal_filter: STRING, host_filter: STRING, operation: INT8, permission_type: INT8
    };

    async fn answer(self, call: &Call) -> DescribeAclsResponse {
        let rules = matching(&call.access, &filter_in!(self));
        let mut by_resource = BTreeMap::<_, Vec<_>>::new();
        for acl in rules.iter().flatten().map(Acl::of) {
            let entry = AclDescription::default()
                .with_principal(acl.principal.unwrap_or_default())
                .with_host(acl.host.unwrap_or_default())
                .with_operation(acl.operation)
                .with_permission_type(acl.permission);
            let resource = (acl.resource_type, acl.name, acl.pattern_type);
            by_resource.entry(resource).or_default().push(entry);
        }
        let resources = by_resource.into_iter().map(|((kind, name, pattern_type), acls)| {
            DescribeAclsResource::default()
                .with_resource_type(kind)
                .with_resource_name(name.unwrap_or_default())
                .with_pattern_type(pattern_type)
                .with_acls(acls)
        });
        with_outcome!(DescribeAclsResponse, &rules).with_resources(resources.collect())
    }
}
