//! What a client may do with each kind of resource, which is everything. Each is a set of bits,
//! numbered as Kafka numbers its ACL operations.

pub const ON_TOPIC: i32 = 0b1101_1111_1000;
pub const ON_GROUP: i32 = 0b1101_0100_1000;
pub const ON_CLUSTER: i32 = 0b1_1111_1010_0000;

/// What a reply says of `operations`, which is nothing unless they were `asked` for.
pub fn if_asked(asked: bool, operations: i32) -> i32 {
    if asked { operations } else { i32::MIN }
}
