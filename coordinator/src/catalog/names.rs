//! Checks the names and name patterns that users give, and suggests a name when one is mistyped.

use regex_lite::{Regex, RegexBuilder};
use tidelog_config::nearest;
use tidelog_protocol::{Error, ErrorKind, Result};

const MAX_PATTERN_LEN: usize = 1024;
/// The size limit of a compiled pattern. Whatever the pattern, the time to match a name is at most
/// proportional to this size times the length of the name.
const MAX_COMPILED_BYTES: usize = 64 << 10;
const MAX_LABEL_LEN: usize = 255;
/// The longest string in Kafka's protocol.
pub(crate) const MAX_ID_LEN: usize = i16::MAX as usize;
/// The most bytes that all the stored copies of one id may take together.
const MAX_ID_COPIES_BYTES: usize = 64 << 20;
/// The most names that are compared with a mistyped one, which keeps the error cheap to make.
pub const MAX_SUGGESTIONS_TRIED: usize = 10_000;

/// Checks a short text, such as a user's name. `what` describes the text in the error.
pub fn check_label(what: &str, text: &str) -> Result<()> {
    check_text(what, text, MAX_LABEL_LEN)
}

/// Checks a group's name, a member's id or a transactional id.
pub fn check_id(what: &str, text: &str) -> Result<()> {
    check_text(what, text, MAX_ID_LEN)
}

/// Checks that an id is short enough for use with this many partitions. The id is stored once for
/// each partition, and all of those records may have to fit in one batch.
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
        len if len > max_len => format!("{what} has at most {max_len} bytes, not {len}"),
        _ if text.contains(char::is_control) => {
            format!("{text:?} cannot be {what}: it has a control character")
        }
        _ => return Ok(()),
    };
    Err(ErrorKind::InvalidArgument.because(message))
}

/// Returns the `known` name that was probably meant. Add it to an error only with
/// `with_suggestion`, so that it can be withheld from a user who may not see that name.
pub fn suggest<'a>(
    wrong: &str,
    known: impl Iterator<Item = &'a (impl AsRef<str> + 'a)>,
) -> Option<&'a str> {
    nearest(wrong, known.take(MAX_SUGGESTIONS_TRIED).map(AsRef::as_ref))
}

/// The error for a `noun` that does not exist. It suggests a similar name from `known`.
pub fn not_found<'a>(
    kind: ErrorKind,
    noun: &str,
    name: &str,
    known: impl Iterator<Item = &'a (impl AsRef<str> + 'a)>,
) -> Error {
    kind.because(format!("{noun} {name:?} does not exist")).with_suggestion(suggest(name, known))
}

/// Compiles a regular expression so that it matches only whole names.
pub fn compile_pattern(pattern: &str) -> Result<Regex> {
    if pattern.len() > MAX_PATTERN_LEN {
        return Err(ErrorKind::InvalidArgument
            .because(format!("a pattern has at most {MAX_PATTERN_LEN} bytes")));
    }
    let build = |text: &str| RegexBuilder::new(text).size_limit(MAX_COMPILED_BYTES).build();
    // The pattern is first compiled alone, so that an unbalanced bracket in it cannot pair up with
    // the brackets that are put around it.
    build(pattern).and_then(|_| build(&format!("^(?:{pattern})$"))).map_err(|cause| {
        ErrorKind::InvalidArgument
            .because(format!("{pattern:?} is not a regular expression: {cause}"))
    })
}
