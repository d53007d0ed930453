//! What a client may do with a resource: a set of bits, numbered as Kafka numbers its operations.

use tidelog_broker::access::Access;
use tidelog_protocol::{Resource, Right};

pub const OPERATIONS: [(Right, i8); 9] = [
    (Right::Admin, 2),
    (Right::Read, 3),
    (Right::Write, 4),
    (Right::Create, 5),
    (Right::Delete, 6),
    (Right::Alter, 7),
    (Right::Describe, 8),
    (Right::DescribeConfigs, 10),
    (Right::AlterConfigs, 11),
];

/// The operations that Kafka defines for each kind of resource.
const ON_TOPIC: i32 = 0b1101_1111_1000;
const ON_GROUP: i32 = 0b1101_0100_1000;
const ON_CLUSTER: i32 = 0b1_1111_1010_0000;
/// DescribeConfigs and IdempotentWrite.
const ON_CLUSTER_FOR_ANY_USER: i32 = 0b1_0100_0000_0000;

/// The value of a response's `authorized_operations`. It is `i32::MIN` unless the client `asked`.
pub fn operations(asked: bool, access: &Access, resource: Resource, name: &str) -> i32 {
    let allowed = OPERATIONS.iter().filter(|(right, _)| access.may(*right, resource, name));
    let allowed = || allowed.map(|(_, number)| 1 << number).sum::<i32>();
    match resource {
        _ if !asked => i32::MIN,
        Resource::Topic => ON_TOPIC & allowed(),
        Resource::Group => ON_GROUP & allowed(),
        _ if access.is_admin() => ON_CLUSTER,
        _ => ON_CLUSTER_FOR_ANY_USER,
    }
}
