//! Turns the bytes of a small file into text. Text is UTF-8, or what its byte order mark says.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The text in `bytes`, with U+FFFD in place of bytes that are not valid.
pub(crate) fn decode_lossy(bytes: &[u8]) -> String {
    let mut text = String::new();
    DecodeReaderBytesBuilder::new()
        .encoding(Some(UTF_8))
        .bom_override(true)
        .strip_bom(true)
        .build(bytes)
        .read_to_string(&mut text)
        .expect("reading from memory cannot fail, and the decoder writes only UTF-8");
    text
}

/// The text in `bytes`, or `None` if some of them are not valid.
pub fn text_in(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let text = decode_lossy(bytes);
    // Valid UTF-8 comes through unchanged, and may contain a U+FFFD of its own.
    if bytes.ends_with(text.as_bytes()) {
        return str::from_utf8(&bytes[bytes.len() - text.len()..]).ok().map(Cow::Borrowed);
    }
    (!text.contains(char::REPLACEMENT_CHARACTER)).then_some(Cow::Owned(text))
}

/// The password in a file, without trailing line ends. An error never contains the password.
pub fn password_in(bytes: &[u8]) -> Result<String, String> {
    match text_in(bytes).as_deref().map(|text| text.trim_end_matches(['\r', '\n'])) {
        None => Err("the password is not UTF-8".to_owned()),
        Some("") => Err("the password is empty".to_owned()),
        Some(password) => Ok(password.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_the_same_however_its_file_was_saved() {
        for bytes in [
            &b"\xc3\xa9 "[..],
            b"\xc3\xa9 \n",
            b"\xef\xbb\xbf\xc3\xa9 \r\n\r\n",
            b"\xff\xfe\xe9\0 \0\r\0\n\0",
        ] {
            assert_eq!(password_in(bytes).as_deref(), Ok("é "));
        }
        assert!(password_in(b"\n").is_err() && password_in(b"\xe9").is_err());
    }

    #[test]
    fn invalid_bytes_are_refused_but_a_replacement_character_in_utf8_is_text() {
        assert_eq!(text_in("a\u{fffd}".as_bytes()).as_deref(), Some("a\u{fffd}"));
        for bytes in [&b"a\xc3"[..], b"\xef\xbb\xbf\xe9", b"\xff\xfea\0b", b"\xff\xfe\0\xd8a\0"] {
            assert_eq!(text_in(bytes), None, "{}", bytes.escape_ascii());
        }
    }
}
