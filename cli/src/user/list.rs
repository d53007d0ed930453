//! `tidelog user list`.

use anyhow::Result;
use serde_json::{Value, json};
use tidelog_client::{Admin, User};

use crate::report::{Printer, Table, human, optional};

pub async fn run(admin: &Admin, printer: Printer) -> Result<()> {
    let users = admin.list_users().await?;
    let rate = |it: Option<u64>| optional(it.map(|bytes| format!("{}/s", human::bytes(bytes))));
    let mut table =
        Table::with_header(&["NAME", "ADMIN", "PASSWORD", "PRODUCE-RATE", "FETCH-RATE"]);
    for it in &users {
        let [admin, password] = [it.admin, it.has_password].map(human::yes_or_no);
        table.row(&[&it.name, &admin, &password, &rate(it.produce_rate), &rate(it.fetch_rate)]);
    }
    printer.print(Value::from_iter(users.iter().map(to_json)), table)
}

pub fn to_json(user: &User) -> Value {
    json!({
        "name": user.name,
        "admin": user.admin,
        "has_password": user.has_password,
        "produce_rate": user.produce_rate,
        "fetch_rate": user.fetch_rate,
    })
}
