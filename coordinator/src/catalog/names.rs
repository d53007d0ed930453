//! The names that users give to groups, members and transactional producers, and patterns for names.

use regex_lite::{Regex, RegexBuilder};
use tidelog_config::nearest;
use tidelog_protocol::{Error, ErrorKind, Result};

const MAX_PATTERN_LEN: usize = 1024;
/// Matching takes time in proportion to this and to the length of the name, whatever the pattern.
const MAX_COMPILED_BYTES: usize = 64 << 10;
const MAX_LABEL_LEN: usize = 255;
/// The longest string in Kafka's protocol.
const MAX_ID_LEN: usize = i16::MAX as usize;
/// The most that all the stored copies of one id may take.
const MAX_ID_COPIES_BYTES: usize = 64 << 20;
/// Keeps a mistyped name cheap on a broker that knows very many.
pub const MAX_SUGGESTIONS_TRIED: usize = 10_000;

pub fn check_label(what: &str, text: &str) -> Result<()> {
    check_text(what, text, MAX_LABEL_LEN)
}

/// Checks a group's name, a member's id or a transactional id.
pub fn check_id(what: &str, text: &str) -> Result<()> {
    check_text(what, text, MAX_ID_LEN)
}

/// An id is stored once for each of its partitions, and all of those records may have to be written
/// in one batch. This bounds that batch.
pub fn check_id_copies(what: &str, id: &str, partitions: usize) -> Result<()> {
    let (len, most) = (id.len(), MAX_ID_COPIES_BYTES / id.len().max(1));
    if partitions <= most {
        return Ok(());
    }
    Err(ErrorKind::LimitReached.because(format!(
        "{what} of {len} bytes can be used with at most {most} partitions, not {partitions}; \
         choose a shorter one"
    )))
}

fn check_text(what: &str, text: &str, max_len: usize) -> Result<()> {
    let message = match text.len() {
        0 => format!("{what} cannot be empty"),
        len if len > max_len => {
            format!("{what} has at most {max_len} bytes, not {len}")
        }
        _ if text.contains(char::is_control) => {
            format!("{text:?} cannot be {what}: it has a control character")
        }
        _ => return Ok(()),
    };
    Err(ErrorKind::InvalidArgument.because(message))
}

/// The `known` name that was probably meant. Put it in an error only with `with_suggestion`, so that
/// it can be withheld from a user who may not see it.
pub fn suggest<'a>(
    wrong: &str,
    known: impl Iterator<Item = &'a (impl AsRef<str> + 'a)>,
) -> Option<&'a str> {
    nearest(wrong, known.take(MAX_SUGGESTIONS_TRIED).map(AsRef::as_ref))
}

/// Says that no `noun` has this name, and which of the `known` was probably meant.
pub fn not_found<'a>(
    kind: ErrorKind,
    noun: &str,
    name: &str,
    known: impl Iterator<Item = &'a (impl AsRef<str> + 'a)>,
) -> Error {
    kind.because(format!("{noun} {name:?} does not exist")).with_suggestion(suggest(name, known))
}

/// The expression that matches whole names.
pub fn compile_pattern(pattern: &str) -> Result<Regex> {
    if pattern.len() > MAX_PATTERN_LEN {
        return Err(ErrorKind::InvalidArgument
            .because(format!("a pattern has at most {MAX_PATTERN_LEN} bytes")));
    }
    let build = |text: &str| RegexBuilder::new(text).size_limit(MAX_COMPILED_BYTES).build();
    // Alone first, so that a stray bracket cannot pair up with those put around it.
    build(pattern).and_then(|_| build(&format!("^(?:{pattern})$"))).map_err(|cause| {
        ErrorKind::InvalidArgument
            .because(format!("{pattern:?} is not a regular expression: {cause}"))
    })
}
