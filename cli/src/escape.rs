//! Makes untrusted text safe for a terminal. Control characters, the marks that reverse the
//! direction of text, and bytes that are not UTF-8 become visible escapes, such as `\x1b`.

/// Appends `bytes` to `out`, escaped so that they stay on one line.
pub fn append(out: &mut Vec<u8>, bytes: &[u8]) {
    for chunk in bytes.utf8_chunks() {
        append_with(out, chunk.valid(), |out, c| match u8::try_from(c) {
            Ok(byte) if byte.is_ascii() => out.extend(byte.escape_ascii()),
            _ => out.extend(c.escape_unicode().to_string().bytes()),
        });
        out.extend(chunk.invalid().escape_ascii());
    }
}

/// Appends a line of JSON to `out`, and escapes the control characters that JSON lets stand.
pub fn append_json(out: &mut Vec<u8>, json: &str) {
    append_with(out, json, |out, c| out.extend(format!("\\u{:04x}", u32::from(c)).bytes()));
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
fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn append_with(out: &mut Vec<u8>, mut text: &str, escape: impl Fn(&mut Vec<u8>, char)) {
    while let Some((at, found)) = text.char_indices().find(|&(_, c)| is_control(c)) {
        out.extend_from_slice(&text.as_bytes()[..at]);
        escape(out, found);
        text = &text[at + found.len_utf8()..];
    }
    out.extend_from_slice(text.as_bytes());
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
    fn escaped_json_means_the_same() {
        let (text, mut out) = ("\x1b\x7f\u{9b}\u{202e}é", Vec::new());
        append_json(&mut out, &serde_json::to_string(text).unwrap());
        assert_eq!(out, r#""\u001b\u007f\u009b\u202eé""#.as_bytes());
        assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), text);
    }

    #[test]
    fn a_message_keeps_its_line_feeds() {
        assert_eq!(lines("one\x07\ntwo"), "one\\x07\ntwo");
    }
}
