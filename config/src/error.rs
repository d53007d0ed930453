//! What is wrong with a setting, in words for the person who wrote it.

use std::fmt::Display;

/// A setting that is unknown, has a wrong value, or contradicts another. The message names it and
/// says what would be right. Any text that it quotes has its control characters escaped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingError(String);

impl SettingError {
    pub(crate) fn new(message: impl Into<String>) -> SettingError {
        SettingError(message.into())
    }

    /// `otherwise` is the advice for a key that resembles none of the `known` ones.
    pub(crate) fn unknown<'a>(
        key: &str,
        known: impl IntoIterator<Item = &'a str>,
        otherwise: &str,
    ) -> SettingError {
        let quoted = quote(key);
        SettingError::new(match nearest(key, known) {
            Some(near) => format!("unknown setting {quoted}; did you mean \"{near}\"?"),
            None => format!("unknown setting {quoted}; {otherwise}"),
        })
    }

    pub(crate) fn invalid(key: &str, value: &str, reason: impl Display) -> SettingError {
        SettingError::new(format!("{key} cannot be {}: {reason}", quote(value)))
    }

    /// Fails if the first setting's value is more than the second's.
    pub(crate) fn unless_ordered<T: PartialOrd>(
        (low_key, low): (&str, T),
        (high_key, high): (&str, T),
        print: fn(T) -> String,
    ) -> Result<(), SettingError> {
        if low <= high {
            return Ok(());
        }
        let (low, high) = (print(low), print(high));
        Err(SettingError::new(format!(
            "{low_key} ({low}) is more than {high_key} ({high}); \
             lower the first or raise the second"
        )))
    }
}

/// The most characters of a person's text that are repeated or compared.
const MAX_CHARS: usize = 256;

/// `text` in quotes, escaped and cut short, so that it is safe in a log or on a terminal.
pub(crate) fn quote(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARS) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}

/// The known name of which `wrong` is most likely a typo, if any is close. Case is ignored.
///
/// ```
/// assert_eq!(tidelog_config::nearest("ordres", ["orders", "users"]), Some("orders"));
/// assert_eq!(tidelog_config::nearest("flights", ["orders", "users"]), None);
/// ```
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let len = wrong.chars().count();
    if len == 0 || len > MAX_CHARS {
        return None;
    }
    let wrong = wrong.to_lowercase();
    let most_edits = (len / 3).max(1);
    let score = |name: &str| {
        let name = name.to_lowercase();
        if differ_only_in_section(&wrong, &name) {
            return Some(1);
        }
        if name.chars().count().abs_diff(len) > most_edits {
            return None;
        }
        Some(strsim::osa_distance(&wrong, &name)).filter(|&edits| edits <= most_edits)
    };
    let ranked = known.into_iter().filter_map(|name| Some((score(name)?, name.len(), name)));
    ranked.min().map(|(.., name)| name)
}

/// Whether one name is the other with something dotted in front, as `retention.ms` is to both
/// `topic.retention.ms` and Kafka's `log.retention.ms`.
fn differ_only_in_section(a: &str, b: &str) -> bool {
    let extends = |long: &str, short| long.strip_suffix(short).is_some_and(|s| s.ends_with('.'));
    extends(a, b) || extends(b, a)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nearest_forgives_slips_case_and_a_missing_section() {
        let known = ["data.dir", "grpc.listen", "topic.retention.ms", "topic.delete.retention.ms"];
        for (wrong, right) in [
            ("data.dri", "data.dir"),
            ("data-dir", "data.dir"),
            ("GRPC.LISTEN", "grpc.listen"),
            ("listen", "grpc.listen"),
            ("retention.ms", "topic.retention.ms"),
            ("broker.data.dir", "data.dir"),
        ] {
            assert_eq!(nearest(wrong, known), Some(right), "{wrong}");
        }
        assert_eq!(nearest("colour", known), None);
        assert_eq!(nearest("", known), None);
    }

    #[test]
    fn quoted_text_is_escaped_and_bounded() {
        assert_eq!(quote("a\x1b[2J\n"), r#""a\u{1b}[2J\n""#);
        assert_eq!(quote(&"é".repeat(10_000)).chars().count(), MAX_CHARS + 5);
    }
}
