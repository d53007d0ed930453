//! Joins each flight to the weather at its airport in the hour before, which is another stream, and to the name of its
//! airline, which is a table. `samples/README.md` loads all three.
//!
//! The argument is the broker's address, or else `127.0.0.1:7470`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidelog_client::stream::{Input, Job, Table, Time, Within};
use tidelog_client::{Client, Position, Result, Source};

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
struct Flight {
    carrier: String,
    flight: u32,
    origin: String,
}

#[derive(Serialize, Deserialize)]
struct Weather {
    origin: String,
    /// In Fahrenheit.
    temp: f64,
}

#[derive(Deserialize)]
struct Airline {
    name: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let client =
        Client::connect(std::env::args().nth(1).unwrap_or("127.0.0.1:7470".into())).await?;
    let airlines = Table::<Airline>::json("airlines").open(&client).await?;

    let job = Job::new();
    let all_of = |topic| Source::topic(topic).until(Position::End);
    let flights = job.read(Input::<Flight>::json(all_of("flights")).time(Time::event(24 * HOUR)));
    let weather = job.read(Input::<Weather>::json(all_of("weather")).time(Time::event(24 * HOUR)));

    // Both bounds are included, and a flight on the hour should get only that hour's observation.
    let hour_before = Within::before_and_after(HOUR - Duration::from_millis(1), Duration::ZERO);
    let weather = weather.group_by(|it| it.origin.clone());
    let joined =
        flights.group_by(|it| it.origin.clone()).left_join("weather", weather, hour_before);

    let rows = joined.rows.join_table(&airlines, |(_, flight, _)| flight.carrier.clone());
    rows.for_each(|((origin, flight, weather), airline)| {
        let airline = airline.as_ref().map_or(&flight.carrier, |it| &it.name);
        let weather = weather.map_or("no observation".into(), |it| format!("{} F", it.temp));
        println!("{airline} {} from {origin}: {weather}", flight.flight);
        Ok(())
    });
    job.run(&client).await.map(drop)
}
