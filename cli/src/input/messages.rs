//! How error messages quote the input and suggest the names of fields.

/// How much of the input a message quotes.
pub const EXCERPT_CHARS: usize = 60;
/// Advice for a first line with zero bytes, which is how UTF-16 without a byte order mark looks.
pub const ZERO_BYTES: &str =
    "zero bytes suggest UTF-16, so give --encoding utf-16le or --encoding utf-16be";

/// A piece of the input as a message shows it: quoted, escaped and short.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT_CHARS) {
        Some((cut, _)) => format!("\"{}...\"", crate::escape::line(&text[..cut])),
        None => format!("\"{}\"", crate::escape::line(text)),
    }
}

/// Whether two names differ at most in letter case.
pub fn same_name(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// Ends a message about a field that is not among `names` with the likeliest one, or else a list.
pub fn suggest_field(wanted: &str, names: &[String]) -> String {
    const MAX_LISTED: usize = 12;
    let likeness = |name: &str| strsim::jaro_winkler(&wanted.to_lowercase(), &name.to_lowercase());
    match names.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.85 => format!("did you mean {}?", excerpt(nearest)),
        Some(_) => {
            let listed: Vec<_> = names.iter().take(MAX_LISTED).map(|name| excerpt(name)).collect();
            let more = if names.len() > MAX_LISTED { " and more" } else { "" };
            format!("it has {}{more}", listed.join(", "))
        }
        None => "it has none".to_owned(),
    }
}
