//! Delays by airport and hour, from the flights that `samples/README.md` loads. It has no group, so it is a
//! query: it reads what is there, prints each hour, and leaves nothing behind.
//!
//! The argument is the broker's address, or else `127.0.0.1:7470`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidelog_client::stream::aggregate::{count, mean, percentiles, top};
use tidelog_client::stream::{Input, Job, Time, Window, Windowed};
use tidelog_client::{Client, Position, Result, Source};

const HOUR: Duration = Duration::from_secs(3600);
/// Flights are logged as they leave but dated as they were scheduled, so a delayed one is a late record.
const LATENESS: Duration = Duration::from_secs(30 * 60);

#[derive(Serialize, Deserialize)]
struct Flight {
    origin: String,
    dest: String,
    /// In minutes. A cancelled flight has none.
    delay: Option<f64>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let client =
        Client::connect(std::env::args().nth(1).unwrap_or("127.0.0.1:7470".into())).await?;

    let job = Job::new();
    let source = Source::topic("flights").until(Position::End);
    let flights = job.read(Input::<Flight>::json(source).time(Time::event(LATENESS)));
    let delay = |flight: &Flight| flight.delay;
    let busiest = top(1, |flight: &Flight| Some(flight.dest.clone()));
    let figures = (count(), mean(delay), percentiles([90.0], delay), busiest);
    let hours =
        flights.group_by(|it| it.origin.clone()).window("hours", Window::tumbling(HOUR), figures);

    hours.closed.for_each(|Windowed { start, key, value: (flights, mean, [p90], busiest), .. }| {
        let (hour, busiest) = (start / 3_600_000 % 24, &busiest[0].0);
        let [mean, p90] = [mean, p90].map(|it| it.map_or("-".into(), |it| format!("{it:.1}")));
        println!("{key} {hour:02}:00 flights={flights} mean_delay={mean} p90_delay={p90} most_to={busiest}");
        Ok(())
    });

    let summary = job.run(&client).await?;
    println!("{} of {} flights came too late to count", summary.late, summary.records);
    Ok(())
}
