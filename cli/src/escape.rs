//! Makes anyone's text safe for a terminal. Control characters, the marks that reverse the
//! direction of text, and bytes that are not UTF-8 become visible escapes, such as `\x1b`.

use std::io::Write;

/// Appends `bytes` to `out`, escaped so that they stay on one line.
pub fn append(out: &mut Vec<u8>, bytes: &[u8]) {
    for chunk in bytes.utf8_chunks() {
        let mut rest = chunk.valid();
        while let Some((at, found)) = rest.char_indices().find(|&(_, c)| is_control(c)) {
            out.extend_from_slice(&rest.as_bytes()[..at]);
            append_escape(out, found);
            rest = &rest[at + found.len_utf8()..];
        }
        out.extend_from_slice(rest.as_bytes());
        out.extend(chunk.invalid().escape_ascii());
    }
}

/// `text`, escaped so that it stays on one line.
pub fn line(text: &str) -> String {
    let mut out = Vec::with_capacity(text.len());
    append(&mut out, text.as_bytes());
    String::from_utf8(out).expect("escapes are ASCII")
}

/// `text`, escaped but for its line feeds.
pub fn lines(text: &str) -> String {
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

/// Whether a terminal might obey `c` instead of showing it.
pub fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn append_escape(out: &mut Vec<u8>, c: char) {
    if c.is_ascii() {
        out.extend((c as u8).escape_ascii());
    } else {
        write!(out, "{}", c.escape_unicode()).expect("a vector takes any write");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_in_any_script_is_left_alone() {
        let text = r#"Zürich 東京 "quoted" back\slash 🙂"#;
        assert_eq!(line(text), text);
    }

    #[test]
    fn control_characters_become_visible() {
        assert_eq!(line("\x1b[2J\r\n\t\0\x7f"), r"\x1b[2J\r\n\t\x00\x7f");
        assert_eq!(line("a\u{9b}b\u{202e}c"), r"a\u{9b}b\u{202e}c");
    }

    #[test]
    fn bytes_that_are_not_text_are_shown_in_hex() {
        let mut out = Vec::new();
        append(&mut out, b"a\xff\xc3b");
        assert_eq!(out, br"a\xff\xc3b");
    }

    #[test]
    fn a_message_keeps_its_line_feeds() {
        assert_eq!(lines("one\x07\ntwo"), "one\\x07\ntwo");
    }
}
