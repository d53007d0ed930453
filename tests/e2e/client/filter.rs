//! Filters that change while a consumer reads.

use super::*;

async fn next_offset(consumer: &mut Consumer) -> u64 {
    in_time(consumer.next()).await.unwrap().unwrap().offset().0
}

#[tokio::test]
async fn a_new_filter_judges_every_record_from_the_position_on_and_outlasts_a_restart() {
    let (mut broker, client) = start(topic(1)).await;
    store(&client, 0, 0..100).await;
    let mut consumer =
        client.consumer().subscribe(TOPIC).filter("value % 10 == 0").build().await.unwrap();
    assert_eq!([next_offset(&mut consumer).await, next_offset(&mut consumer).await], [0, 10]);
    consumer.set_filter("value % 7 == 0").await.unwrap();
    assert_eq!(next_offset(&mut consumer).await, 14);
    let refusal = consumer.set_filter("value %").await.unwrap_err();
    assert!(refusal.to_string().contains("character 8"), "{refusal}");
    assert_eq!(next_offset(&mut consumer).await, 21);
    consumer.set_filter("").await.unwrap();
    assert_eq!(next_offset(&mut consumer).await, 22);

    consumer.set_filter("value > 104").await.unwrap();
    broker.kill();
    broker.restart();
    store(&client, 0, 100..110).await;
    assert_eq!(next_offset(&mut consumer).await, 105);
}
