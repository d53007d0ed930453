//! Counts the items in a request before it is decoded. Two bytes on the wire can become a hundred
//! in memory, so a request's length says little about what decoding it would take.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use bytes::Buf;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FileDescriptorSet};
use tidelog_protocol::{ErrorKind, Result};

use crate::net::MAX_ITEMS;

/// How many numbers in a packed list take as much memory as one item.
const NUMBERS_PER_ITEM: usize = 8;

/// A protobuf message type, as an index into `Schema::fields`.
#[derive(Clone, Copy)]
pub struct MessageType(usize);

#[derive(Default)]
struct Schema {
    /// The request type of each method, by the method's path.
    requests: BTreeMap<String, MessageType>,
    /// For each type, by tag, the fields that are lists or messages.
    fields: Vec<BTreeMap<u32, Field>>,
    /// Every type, by its full name.
    types: BTreeMap<String, MessageType>,
}

#[derive(Clone, Copy)]
enum Field {
    Message(MessageType),
    Strings,
    Numbers,
}

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let set = FileDescriptorSet::decode(tidelog_proto::DESCRIPTORS).expect("it is well formed");
    let mut schema = Schema::default();
    for file in &set.file {
        file.message_type.iter().for_each(|it| schema.add(&format!(".{}", file.package()), it));
        for service in &file.service {
            for method in &service.method {
                let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
                let message_type = schema.message_type(method.input_type());
                schema.requests.insert(path, message_type);
            }
        }
    }
    schema
});

impl Schema {
    fn message_type(&mut self, name: &str) -> MessageType {
        *self.types.entry(name.to_owned()).or_insert_with(|| {
            self.fields.push(BTreeMap::new());
            MessageType(self.fields.len() - 1)
        })
    }

    fn add(&mut self, scope: &str, message: &DescriptorProto) {
        let name = format!("{scope}.{}", message.name());
        let MessageType(own) = self.message_type(&name);
        for field in &message.field {
            let kind = match field.r#type() {
                Type::Message => Field::Message(self.message_type(field.type_name())),
                _ if field.label() != Label::Repeated => continue,
                Type::String | Type::Bytes => Field::Strings,
                _ => Field::Numbers,
            };
            self.fields[own].insert(field.number() as u32, kind);
        }
        message.nested_type.iter().for_each(|nested| self.add(&name, nested));
    }
}

impl MessageType {
    /// Returns `None` for health and reflection, whose requests have no lists.
    pub fn of_request(path: &str) -> Option<MessageType> {
        SCHEMA.requests.get(path).copied()
    }

    /// Counting stops where the request is malformed, since decoding will stop there too.
    pub fn count_items(self, mut request: impl Buf) -> Result<usize> {
        let mut numbers = 0;
        self.count(&mut request, 0, &mut numbers);
        match numbers / NUMBERS_PER_ITEM {
            items @ ..=MAX_ITEMS => Ok(items),
            _ => Err(ErrorKind::LimitReached.because(format!(
                "a request has at most {MAX_ITEMS} records, headers and other items; send several"
            ))),
        }
    }

    /// Counts until only `rest` bytes remain. No type contains itself, so the depth is bounded.
    fn count(self, bytes: &mut impl Buf, rest: usize, numbers: &mut usize) -> Option<()> {
        while bytes.remaining() > rest && *numbers / NUMBERS_PER_ITEM <= MAX_ITEMS {
            let (tag, wire_type) = decode_key(bytes).ok()?;
            let field = SCHEMA.fields[self.0].get(&tag);
            let (Some(field), WireType::LengthDelimited) = (field, wire_type) else {
                *numbers += usize::from(field.is_some());
                skip_field(wire_type, tag, bytes, DecodeContext::default()).ok()?;
                continue;
            };
            let len = usize::try_from(decode_varint(bytes).ok()?).ok()?;
            let after = bytes.remaining().checked_sub(len)?;
            *numbers += if matches!(field, Field::Numbers) { len } else { NUMBERS_PER_ITEM };
            match field {
                Field::Message(inner) => inner.count(bytes, after, numbers)?,
                _ => bytes.advance(len),
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use tidelog_proto::v1::{CreateTopicRequest, Header, ProduceRequest, Record, TrimTopicRequest};

    use super::*;

    fn items(path: &str, request: impl Message) -> Result<usize> {
        MessageType::of_request(path).unwrap().count_items(&request.encode_to_vec()[..])
    }

    #[test]
    fn lists_count_at_any_depth_and_payloads_do_not() {
        let lookalike =
            ProduceRequest { records: vec![Record::default(); 99], ..Default::default() };
        let value = Some(lookalike.encode_to_vec().into());
        let record = Record { value, headers: vec![Header::default(); 2], ..Default::default() };
        let produce = ProduceRequest { records: vec![record; 10], ..Default::default() };
        assert_eq!(items("/tidelog.v1.Log/Produce", produce), Ok(30));

        let settings = [("a".into(), "b".into())].into();
        let create = CreateTopicRequest { settings, ..Default::default() };
        assert_eq!(items("/tidelog.v1.Admin/CreateTopic", create), Ok(1));
        let trim = TrimTopicRequest { partitions: vec![0; 80], ..Default::default() };
        assert_eq!(items("/tidelog.v1.Admin/TrimTopic", trim), Ok(10));
    }

    #[test]
    fn one_item_too_many_is_refused() {
        let message_type = MessageType::of_request("/tidelog.v1.Log/Produce").unwrap();
        let empty_records = |count| [0x1a, 0].repeat(count);
        assert_eq!(message_type.count_items(&empty_records(MAX_ITEMS)[..]), Ok(MAX_ITEMS));
        let refused = message_type.count_items(&empty_records(MAX_ITEMS + 1)[..]);
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::LimitReached);
    }
}
