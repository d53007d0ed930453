//! The formats that consumers embed in the classic protocol: Kafka's `ConsumerProtocolSubscription`
//! and `ConsumerProtocolAssignment`. Later versions only add fields at the end, which are ignored.
//!
//! ```text
//! subscription   version i16   [topic]                     user data   [topic [partition i32]]
//! assignment     version i16   [topic [partition i32]]     user data
//! ```
//!
//! A list begins with an i32 count, a topic with an i16 length, and user data with an i32 length or
//! -1. The last field of a subscription, from version 1 on, is what the member still owns.

use bytes::{Buf, BufMut, Bytes};

pub const PROTOCOL_TYPE: &str = "consumer";

#[derive(Clone, Debug, PartialEq)]
pub struct TopicPartitions {
    pub topic: String,
    pub partitions: Vec<u32>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Assignment {
    pub partitions: Vec<TopicPartitions>,
    /// Whether the leader's assignor has added data of its own, as that of Kafka Streams does.
    pub has_user_data: bool,
}

/// The topics of a subscription, or `None` if it is malformed.
pub fn subscribed_topics(subscription: &[u8]) -> Option<Vec<String>> {
    take_list(&mut subscription.get(2..)?, take_name)
}

/// The partitions that a subscription says its member owns, or `None` if it is malformed.
pub fn owned_partitions(mut subscription: &[u8]) -> Option<Vec<TopicPartitions>> {
    let input = &mut subscription;
    let version = input.try_get_i16().ok()?;
    take_list(input, take_name)?;
    take_user_data(input)?;
    if version < 1 { Some(Vec::new()) } else { take_list(input, take_partitions) }
}

impl Assignment {
    /// Returns `None` if the assignment is malformed. A member with no assignment has no bytes.
    pub fn decode(bytes: &[u8]) -> Option<Assignment> {
        if bytes.is_empty() {
            return Some(Assignment::default());
        }
        let input = &mut bytes.get(2..)?;
        let partitions = take_list(input, take_partitions)?;
        let has_user_data = take_user_data(input).is_some_and(|data| !data.is_empty());
        Some(Assignment { partitions, has_user_data })
    }
}

/// Encodes an assignment in version 0, with no user data.
pub fn encode_assignment(assigned: &[TopicPartitions]) -> Bytes {
    let mut bytes = vec![0, 0];
    bytes.put_u32(assigned.len() as u32);
    for TopicPartitions { topic, partitions } in assigned {
        bytes.put_u16(topic.len() as u16);
        bytes.put_slice(topic.as_bytes());
        bytes.put_u32(partitions.len() as u32);
        partitions.iter().for_each(|partition| bytes.put_u32(*partition));
    }
    bytes.put_i32(-1);
    bytes.into()
}

fn take_list<T>(input: &mut &[u8], item: impl Fn(&mut &[u8]) -> Option<T>) -> Option<Vec<T>> {
    (0..input.try_get_u32().ok()?).map(|_| item(input)).collect()
}

fn take_name(input: &mut &[u8]) -> Option<String> {
    let len = input.try_get_u16().ok()?;
    String::from_utf8(input.split_off(..usize::from(len))?.to_vec()).ok()
}

fn take_partitions(input: &mut &[u8]) -> Option<TopicPartitions> {
    let topic = take_name(input)?;
    Some(TopicPartitions { topic, partitions: take_list(input, |it| it.try_get_u32().ok())? })
}

fn take_user_data<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = input.try_get_i32().ok()?;
    input.split_off(..usize::try_from(len).unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_negative_count_is_malformed_and_not_an_empty_list() {
        assert_eq!(take_list(&mut &b"\0\0\0\0"[..], take_name), Some(Vec::new()));
        assert_eq!(take_list(&mut &b"\xff\xff\xff\xe7"[..], take_name), None);
    }
}
