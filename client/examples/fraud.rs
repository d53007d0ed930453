//! Raises card-fraud alerts, exactly once, by rules that can be changed while it runs. Run as many copies as you like.
//!
//! ```sh
//! echo '{"max_amount": 500}' | tidelog produce fraud-rules -k large
//! echo '{"max_payments": 3, "max_countries": 1}' | tidelog produce fraud-rules -k spree
//! echo '{"card": "4242", "amount": 900, "country": "FR"}' | tidelog produce payments
//! tidelog consume fraud-alerts
//! echo | tidelog produce fraud-rules -k large -Z    # drops that rule
//! ```
//!
//! The argument is the broker's address, or else `127.0.0.1:7470`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidelog_client::stream::aggregate::{count, distinct};
use tidelog_client::stream::{Input, Job, Message, Table, Time, Undecodable, Window};
use tidelog_client::{Client, NewTopic, Result};

/// A card's payments are one burst until it pauses for this long.
const PAUSE: Duration = Duration::from_secs(3);

#[derive(Clone, Serialize, Deserialize)]
struct Payment {
    card: String,
    amount: f64,
    country: String,
}

/// The first limit is for one payment, and the others are for a burst.
#[derive(Deserialize)]
struct Rule {
    max_amount: Option<f64>,
    max_payments: Option<u64>,
    max_countries: Option<u64>,
}

#[derive(Serialize)]
struct Alert {
    card: String,
    rule: String,
    reason: String,
}

fn alert(card: &str, rule: &[u8], reason: String) -> Alert {
    Alert { card: card.into(), rule: String::from_utf8_lossy(rule).into(), reason }
}

#[tokio::main]
async fn main() -> Result<()> {
    let client =
        Client::connect(std::env::args().nth(1).unwrap_or("127.0.0.1:7470".into())).await?;
    let rules = NewTopic::new("fraud-rules").set("cleanup.policy", "compact");
    for topic in [rules, "payments".into(), "bad-payments".into(), "fraud-alerts".into()] {
        client.admin().create_topic(topic.if_not_exists(true)).await?;
    }
    let rules = Table::<Rule>::json("fraud-rules").skip_undecodable(true).open(&client).await?;

    let job = Job::new().group("fraud").shards(4).on_trouble(|trouble| eprintln!("{trouble}"));
    let input = Input::<Payment>::json("payments").time(Time::Append);
    let (singly, together) =
        job.read(input.undecodable(Undecodable::SendTo("bad-payments".into()))).fork();

    let large = singly.cross_table(&rules, |payment, name, rule| {
        let reason = || format!("a payment of {}", payment.amount);
        (payment.amount > rule.max_amount?).then(|| alert(&payment.card, name, reason()))
    });

    let figures = (count(), distinct(|payment: &Payment| Some(payment.country.clone())));
    let bursts =
        together.group_by(|it| it.card.clone()).window("bursts", Window::session(PAUSE), figures);
    let sprees = bursts.closed.cross_table(&rules, |burst, name, rule| {
        let (payments, countries) = burst.value;
        let is_broken = rule.max_payments.is_some_and(|most| payments > most)
            || rule.max_countries.is_some_and(|most| countries > most);
        is_broken.then(|| {
            alert(&burst.key, name, format!("{payments} payments in {countries} countries"))
        })
    });

    large.merge(sprees).to("fraud-alerts", |alert| Ok(Message::json(&alert)?.key(alert.card)));
    let summary = job.run_until(&client, async { drop(tokio::signal::ctrl_c().await) }).await?;
    println!("checked {} payments, and wrote {} records", summary.records, summary.written);
    Ok(())
}
