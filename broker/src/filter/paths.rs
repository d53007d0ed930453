//! The paths that a filter names: parts of the value such as `value.after.id`, and headers.
//!
//! A misspelt path is no error, since it only makes a comparison unknown. Readers are therefore told
//! which paths no record had.

use super::Expr;

pub struct Path {
    /// The path as a filter would write it.
    pub name: String,
    pub expr: Expr,
}

/// Returns each path of `expr` once. A path that only leads to a longer one is left out.
pub fn of(expr: &Expr) -> Vec<Path> {
    let mut paths = Vec::new();
    collect(expr, &mut paths);
    paths
}

fn collect(expr: &Expr, paths: &mut Vec<Path>) {
    match expr {
        Expr::Header(_) | Expr::Field(..) | Expr::Item(..) => {
            let name = name_of(expr).filter(|name| paths.iter().all(|it| it.name != *name));
            paths.extend(name.map(|name| Path { name, expr: expr.clone() }));
        }
        Expr::Has(inner)
        | Expr::Not(inner)
        | Expr::InList(inner, _)
        | Expr::Call(_, inner)
        | Expr::Matches(inner, _) => collect(inner, paths),
        Expr::Chain(_, parts) => parts.iter().for_each(|part| collect(part, paths)),
        Expr::Binary(_, sides) => sides.iter().for_each(|side| collect(side, paths)),
        Expr::Constant(_)
        | Expr::Topic
        | Expr::Key
        | Expr::Value
        | Expr::Text
        | Expr::EventTime
        | Expr::AppendTime => {}
    }
}

fn name_of(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Value => Some("value".to_owned()),
        Expr::Header(name) => Some(with_member("headers", name)),
        Expr::Field(parent, name) => Some(with_member(&name_of(parent)?, name.as_str())),
        Expr::Item(parent, index) => Some(format!("{}[{index}]", name_of(parent)?)),
        _ => None,
    }
}

fn with_member(path: &str, name: &str) -> String {
    let is_identifier = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_identifier { format!("{path}.{name}") } else { format!("{path}[{name:?}]") }
}
