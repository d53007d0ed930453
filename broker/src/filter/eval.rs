//! Evaluates an expression for one record. `None` stands for a result that is unknown.

use std::cell::Cell;

use tidelog_config::time::parse_date;
use tidelog_config::units::parse_duration;
use tidelog_protocol::Timestamp;
use tidelog_protocol::batch::Record;

use super::value::Value;
use super::{Expr, Function, Join, Operator, json};

struct Evaluator<'a> {
    topic: &'a str,
    record: &'a Record<'a>,
    append_time: Timestamp,
    /// Whether the record's value is read as JSON. If not, `value` is unknown.
    assumes_json: bool,
    /// Whether the evaluation has relied on that assumption.
    has_read_json: Cell<bool>,
}

/// The record's value is first assumed to be JSON, without checking. If it is not JSON, `value` is unknown,
/// and an unknown part cannot turn a false result true. So only a record that would be picked is checked.
pub fn picks(expr: &Expr, topic: &str, record: &Record, append_time: Timestamp) -> bool {
    let evaluator = Evaluator::new(topic, record, append_time);
    evaluator.truth(expr) == Some(true)
        && (!evaluator.has_read_json.get()
            || record.value.map(json::strip_byte_order_mark).is_none_or(json::is_valid)
            || Evaluator { assumes_json: false, ..evaluator }.truth(expr) == Some(true))
}

/// Whether the record has the field or header at `path`, even if that is null.
pub fn has(path: &Expr, topic: &str, record: &Record, append_time: Timestamp) -> bool {
    Evaluator::new(topic, record, append_time).value(path).is_some()
}

impl<'a> Evaluator<'a> {
    fn new(topic: &'a str, record: &'a Record<'a>, append_time: Timestamp) -> Evaluator<'a> {
        let has_read_json = Cell::new(false);
        Evaluator { topic, record, append_time, assumes_json: true, has_read_json }
    }

    fn truth(&self, expr: &'a Expr) -> Option<bool> {
        if let Value::Bool(it) = self.value(expr)? { Some(it) } else { None }
    }

    fn value(&self, expr: &'a Expr) -> Option<Value<'a>> {
        let Record { key, value, headers, event_time, .. } = *self.record;
        Some(match expr {
            Expr::Constant(value) => value.borrowed(),
            Expr::Topic => Value::of_bytes(Some(self.topic.as_bytes())),
            Expr::Key => Value::of_bytes(key),
            Expr::Text => Value::of_bytes(value),
            Expr::EventTime => Value::Int(event_time.0.into()),
            Expr::AppendTime => Value::Int(self.append_time.0.into()),
            Expr::Value => {
                self.has_read_json.set(true);
                let value = value.map(json::strip_byte_order_mark);
                self.assumes_json.then(|| value.map_or(Some(Value::Null), json::value))??
            }
            Expr::Header(name) => Value::of_bytes(headers.filter(|(it, _)| it == name).last()?.1),
            Expr::Field(of, name) => json::value(name.find(self.container(of, b'{')?)?)?,
            Expr::Item(of, index) => {
                json::value(json::parts(self.container(of, b'[')?).nth(*index)?.1)?
            }
            Expr::Has(part) => {
                if matches!(**part, Expr::Field(..)) {
                    self.value(&Expr::Value)?;
                }
                Value::Bool(self.value(part).is_some())
            }
            Expr::Not(expr) => Value::Bool(!self.truth(expr)?),
            Expr::Chain(join, all) => {
                let (decisive, mut is_known) = (*join == Join::Or, true);
                for expr in all {
                    match self.truth(expr) {
                        Some(it) if it == decisive => return Some(Value::Bool(decisive)),
                        other => is_known &= other.is_some(),
                    }
                }
                is_known.then_some(Value::Bool(!decisive))?
            }
            Expr::Binary(operator, sides) => {
                operate(*operator, &self.value(&sides[0])?, &self.value(&sides[1])?)?
            }
            Expr::InList(expr, list) => {
                let value = self.value(expr).filter(|it| !matches!(it, Value::Null))?;
                Value::Bool(list.iter().any(|it| value.equals(it) == Some(true)))
            }
            Expr::Call(function, expr) => call(*function, &self.value(expr)?)?,
            // A byte that is not UTF-8 must not hide a match in the rest of the string.
            Expr::Matches(expr, pattern) => {
                Value::Bool(pattern.is_match(&String::from_utf8_lossy(self.value(expr)?.bytes()?)))
            }
        })
    }

    fn container(&self, expr: &'a Expr, opening: u8) -> Option<&'a [u8]> {
        match self.value(expr)? {
            Value::Json(text) if text[0] == opening => Some(text),
            _ => None,
        }
    }
}

pub fn operate(operator: Operator, left: &Value, right: &Value) -> Option<Value<'static>> {
    let sum =
        |ints: fn(i128, i128) -> Option<i128>, floats: fn(f64, f64) -> f64| match (left, right) {
            (Value::Int(a), Value::Int(b)) => ints(*a, *b).map(Value::Int),
            _ => Some(Value::Float(floats(left.float()?, right.float()?))),
        };
    Some(Value::Bool(match operator {
        Operator::Add => return sum(i128::checked_add, |a, b| a + b),
        Operator::Subtract => return sum(i128::checked_sub, |a, b| a - b),
        Operator::Multiply => return sum(i128::checked_mul, |a, b| a * b),
        Operator::Remainder => return sum(i128::checked_rem, |a, b| a % b),
        Operator::Equal => left.equals(right)?,
        Operator::Unequal => !left.equals(right)?,
        Operator::Less => left.order(right)?.is_lt(),
        Operator::AtMost => left.order(right)?.is_le(),
        Operator::Greater => left.order(right)?.is_gt(),
        Operator::AtLeast => left.order(right)?.is_ge(),
        Operator::StartsWith => left.bytes()?.starts_with(right.bytes()?),
        Operator::EndsWith => left.bytes()?.ends_with(right.bytes()?),
        Operator::Contains => memchr::memmem::find(left.bytes()?, right.bytes()?).is_some(),
        Operator::In => match (left, right) {
            (Value::Null, _) => return None,
            (_, Value::Json(object @ [b'{', ..])) => {
                left.bytes().is_some_and(|name| json::field(object, name).is_some())
            }
            (_, Value::Json(array)) => json::parts(array)
                .any(|(_, item)| json::value(item).and_then(|it| it.equals(left)) == Some(true)),
            _ => return None,
        },
    }))
}

pub fn call(function: Function, value: &Value) -> Option<Value<'static>> {
    Some(match (function, value) {
        (Function::IsNull, _) => Value::Bool(matches!(value, Value::Null)),
        (Function::Size, Value::Json(container)) => {
            Value::Int(json::parts(container).count() as i128)
        }
        (Function::Size, _) => Value::Int(value.text()?.chars().count() as i128),
        (Function::Int, Value::Int(it)) => Value::Int(*it),
        (Function::Int, Value::Float(it)) => Value::Int(it.is_finite().then_some(*it as i128)?),
        (Function::Int, _) => Value::Int(value.text()?.parse().ok()?),
        (Function::Double, _) => {
            Value::Float(value.float().or_else(|| value.text()?.parse().ok())?)
        }
        (Function::Timestamp, _) => Value::Int(parse_date(value.text()?)?.into()),
        (Function::Duration, _) => {
            Value::Int(parse_duration(value.text()?).ok()?.as_millis() as i128)
        }
    })
}
