//! Finds the value at a dotted path, such as `user.id` or `items.0.sku`, without building a tree.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::messages::same_name;

/// Checks all of `json` on the way. If nothing has exactly that path, letter case is ignored.
pub fn find<'a>(json: &'a str, path: &str) -> serde_json::Result<Option<&'a RawValue>> {
    let search = |matches| {
        let mut parser = serde_json::Deserializer::from_str(json);
        let found = parser.deserialize_any(Search { path, matches })?;
        parser.end().map(|()| found)
    };
    match search(|a, b| a == b) {
        Ok(None) => search(same_name),
        outcome => outcome,
    }
}

/// A string without its quotes, or any other value as it is written.
pub fn unquoted(json: &str) -> serde_json::Result<Cow<'_, str>> {
    Ok(match json {
        _ if !json.starts_with('"') => json.into(),
        _ if !json.contains('\\') => json[1..json.len() - 1].into(),
        _ => Cow::Owned(serde_json::from_str(json)?),
    })
}

/// Walks a value in place and yields what lies at `path`. Of repeated names the last counts.
#[derive(Clone, Copy)]
struct Search<'p> {
    path: &'p str,
    matches: fn(&str, &str) -> bool,
}

/// What a member's name or an item's index means to a search.
enum Step<'p> {
    Found,
    Into(Search<'p>),
    Past,
}

impl<'p> Search<'p> {
    /// A name may itself hold dots, as `log.level` often does.
    fn step(self, name: &str) -> Step<'p> {
        if (self.matches)(self.path, name) {
            return Step::Found;
        }
        match self.path.split_at_checked(name.len()) {
            Some((start, rest)) if rest.starts_with('.') && (self.matches)(start, name) => {
                Step::Into(Search { path: &rest[1..], ..self })
            }
            _ => Step::Past,
        }
    }
}

impl<'de> DeserializeSeed<'de> for Step<'_> {
    type Value = Option<&'de RawValue>;

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<Self::Value, D::Error> {
        match self {
            Step::Found => serde::Deserialize::deserialize(value).map(Some),
            Step::Into(search) => value.deserialize_any(search),
            Step::Past => value.deserialize_ignored_any(IgnoredAny).map(|_| None),
        }
    }
}

/// Nothing lies inside a value that is neither an object nor an array.
macro_rules! nothing_inside {
    ($($visit:ident($($kind:ty)?)),*) => {$(
        fn $visit<E>(self $(, _: $kind)?) -> Result<Self::Value, E> {
            Ok(None)
        }
    )*};
}

impl<'de> Visitor<'de> for Search<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(Name(name)) = members.next_key()? {
            found = members.next_value_seed(self.step(&name))?.or(found);
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let name = self.path.split('.').next().unwrap_or_default();
        let (wanted, mut found) = (name.parse::<usize>().ok(), None);
        for index in 0.. {
            let step = if wanted == Some(index) { self.step(name) } else { Step::Past };
            let Some(item) = items.next_element_seed(step)? else { break };
            found = item.or(found);
        }
        Ok(found)
    }

    nothing_inside!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );
}

/// A member's name, borrowed unless it has escapes.
#[derive(serde::Deserialize)]
#[serde(transparent)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);
