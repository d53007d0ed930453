//! Turns a file's bytes into text, whichever editor saved it.

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

/// Decodes UTF-8 or UTF-16, with or without a byte order mark, and ends every line with LF.
///
/// Other bytes become U+FFFD, which does no harm in a comment.
pub(super) fn decode(bytes: &[u8]) -> String {
    // TOML starts with an ASCII character, so a zero byte beside it gives UTF-16 away. A byte
    // order mark overrides the guess.
    let guess = match bytes {
        [1..=0x7f, 0, ..] => UTF_16LE,
        [0, 1..=0x7f, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, _, _) = guess.decode(bytes);
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The number and the text of the line that holds byte `at`.
pub(super) fn line_at(text: &str, at: usize) -> (usize, &str) {
    let earlier = text.bytes().take(at).filter(|&byte| byte == b'\n').count();
    (earlier + 1, text.lines().nth(earlier).unwrap_or_default().trim_ascii())
}
