//! `tidelog token list`.

use anyhow::Result;
use serde_json::{Value, json};
use tidelog_client::{Admin, Token};

use crate::report::{Printer, Table, human, optional};

pub async fn run(admin: &Admin, printer: Printer) -> Result<()> {
    let tokens = admin.list_tokens().await?;
    let mut table = Table::with_header(&["ID", "USER", "CREATED", "EXPIRES", "NOTE"]);
    for Token { id, user, note, create_time, expire_time, .. } in &tokens {
        let expires = optional(expire_time.map(|time| human::time(time.0)));
        table.row(&[id, user, &human::time(create_time.0), &expires, note]);
    }
    printer.print(Value::from_iter(tokens.iter().map(to_json)), table)
}

pub fn to_json(token: &Token) -> Value {
    json!({
        "id": token.id,
        "user": token.user,
        "note": token.note,
        "create_time": token.create_time.0,
        "expire_time": token.expire_time.map(|time| time.0),
    })
}
