//! Text as a file or a pipe gives it.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

/// UTF-8, or whatever a byte order mark says.
pub fn text_in(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (encoding, mark_len) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark_len..])
}

/// The text in `bytes`, without its line ends. An error does not repeat it.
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
}
