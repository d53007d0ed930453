//! Counts the items in a request before it is decoded. Two bytes on the wire can become a hundred
//! in memory, so its length says little about what decoding it would take.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use bytes::Buf;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FileDescriptorSet};
use tidelog_protocol::{ErrorKind, Result};

use crate::net::MAX_ITEMS;

/// How many numbers in a packed list take as much as one item.
const NUMBERS_PER_ITEM: usize = 8;

/// A type of message.
#[derive(Clone, Copy)]
pub struct Shape(usize);

#[derive(Default)]
struct Schema {
    /// By path.
    requests: BTreeMap<String, Shape>,
    /// For each type, by tag, the fields that are lists or messages.
    fields: Vec<BTreeMap<u32, Field>>,
    /// By full name.
    shapes: BTreeMap<String, Shape>,
}

#[derive(Clone, Copy)]
enum Field {
    Message(Shape),
    Texts,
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
                let shape = schema.shape(method.input_type());
                schema.requests.insert(path, shape);
            }
        }
    }
    schema
});

impl Schema {
    fn shape(&mut self, name: &str) -> Shape {
        *self.shapes.entry(name.to_owned()).or_insert_with(|| {
            self.fields.push(BTreeMap::new());
            Shape(self.fields.len() - 1)
        })
    }

    fn add(&mut self, scope: &str, message: &DescriptorProto) {
        let name = format!("{scope}.{}", message.name());
        let Shape(own) = self.shape(&name);
        for field in &message.field {
            let kind = match field.r#type() {
                Type::Message => Field::Message(self.shape(field.type_name())),
                _ if field.label() != Label::Repeated => continue,
                Type::String | Type::Bytes => Field::Texts,
                _ => Field::Numbers,
            };
            self.fields[own].insert(field.number() as u32, kind);
        }
        message.nested_type.iter().for_each(|nested| self.add(&name, nested));
    }
}

impl Shape {
    /// `None` for health and reflection, whose requests have no lists.
    pub fn of_request(path: &str) -> Option<Shape> {
        SCHEMA.requests.get(path).copied()
    }

    /// It stops where the request is malformed, as decoding it will.
    pub fn count_items(self, mut request: impl Buf) -> Result<usize> {
        let mut numbers = 0;
        self.walk(&mut request, 0, &mut numbers);
        match numbers / NUMBERS_PER_ITEM {
            items @ ..=MAX_ITEMS => Ok(items),
            _ => Err(ErrorKind::LimitReached.because(format!(
                "a request has at most {MAX_ITEMS} records, headers and other items; send several"
            ))),
        }
    }

    /// Goes on until only `rest` bytes remain. No type holds itself, so the depth is bounded.
    fn walk(self, bytes: &mut impl Buf, rest: usize, numbers: &mut usize) -> Option<()> {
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
                Field::Message(inner) => inner.walk(bytes, after, numbers)?,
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
        Shape::of_request(path).unwrap().count_items(&request.encode_to_vec()[..])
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
        let shape = Shape::of_request("/tidelog.v1.Log/Produce").unwrap();
        let empty_records = |count| [0x1a, 0].repeat(count);
        assert_eq!(shape.count_items(&empty_records(MAX_ITEMS)[..]), Ok(MAX_ITEMS));
        let refused = shape.count_items(&empty_records(MAX_ITEMS + 1)[..]);
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::LimitReached);
    }
}
