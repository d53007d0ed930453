//! Cuts an expression into tokens.

use std::str::Chars;

use super::ParseError;
use super::value::Value;

/// The first match is taken, so `<=` has to come before `<`.
const SYMBOLS: [&str; 19] = [
    "&&", "||", "==", "!=", "<=", ">=", "<", ">", "!", "+", "-", "*", "%", "(", ")", "[", "]", ",",
    ".",
];

pub enum Token<'a> {
    /// A name or a symbol.
    Word(&'a str),
    Constant(Value<'static>),
    End,
}

/// Returns each token with its byte offset. The last is [`Token::End`].
pub fn tokens(text: &str) -> Result<Vec<(usize, Token<'_>)>, ParseError> {
    let (mut all, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let at = text.len() - rest.len();
        let (token, len) = token(rest).map_err(|why| ParseError(at, why.to_owned()))?;
        all.push((at, token));
        rest = rest[len..].trim_start();
    }
    all.push((text.len(), Token::End));
    Ok(all)
}

fn token(text: &str) -> Result<(Token<'_>, usize), &'static str> {
    match text.as_bytes() {
        [b'"' | b'\'', ..] => string(text, 0),
        [b'r', b'"' | b'\'', ..] => string(text, 1),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(text),
        [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => {
            let len =
                text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
            let token = match &text[..len] {
                "true" => Token::Constant(Value::Bool(true)),
                "false" => Token::Constant(Value::Bool(false)),
                "null" => Token::Constant(Value::Null),
                name => Token::Word(name),
            };
            Ok((token, len))
        }
        _ if let Some(sign) = SYMBOLS.into_iter().find(|it| text.starts_with(it)) => {
            Ok((Token::Word(sign), sign.len()))
        }
        [b'=', ..] => Err("equality is written =="),
        [b'&' | b'|', ..] => Err("conditions are joined with && or ||"),
        [b'/', ..] => Err("a filter cannot divide; multiply the other side"),
        _ => Err(
            "this has no meaning outside quotes; a field with such a name is written value[\"name\"]",
        ),
    }
}

fn number(text: &str) -> Result<(Token<'_>, usize), &'static str> {
    let is_part = |&(at, c): &(usize, char)| {
        c.is_ascii_alphanumeric()
            || c == '.'
            || ("+-".contains(c) && text[..at].ends_with(['e', 'E']))
    };
    let len = text.char_indices().take_while(is_part).count();
    let number = Value::of_number(&text[..len]).ok_or(
        "this is no number; a length of time is written duration(\"30m\"), and a string has quotes",
    )?;
    Ok((Token::Constant(number), len))
}

/// Reads a string whose opening quote is at `quote_at`. A raw string, with `r` in front, has no escapes.
fn string(text: &str, quote_at: usize) -> Result<(Token<'_>, usize), &'static str> {
    const UNKNOWN_ESCAPE: &str =
        "this string has an unknown escape; in r\"…\", a backslash is itself";
    let (mut chars, mut found) = (text[quote_at..].chars(), String::new());
    let quote = chars.next();
    loop {
        match chars.next().ok_or("this string has no closing quote")? {
            c if Some(c) == quote => break,
            '\\' if quote_at == 0 => found.push(escaped(&mut chars).ok_or(UNKNOWN_ESCAPE)?),
            c => found.push(c),
        }
    }
    Ok((Token::Constant(Value::Text(found.into_bytes().into())), text.len() - chars.as_str().len()))
}

fn escaped(chars: &mut Chars) -> Option<char> {
    let digits = match chars.next()? {
        c @ ('\\' | '"' | '\'') => return Some(c),
        'n' => return Some('\n'),
        'r' => return Some('\r'),
        't' => return Some('\t'),
        'x' => 2,
        'u' => 4,
        'U' => 8,
        _ => return None,
    };
    let code = (0..digits).try_fold(0, |code, _| Some(code * 16 + chars.next()?.to_digit(16)?));
    char::from_u32(code?)
}
