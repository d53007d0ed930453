//! The end of a run: reads what the broker holds, and has the checker judge the history.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail};
use tidelog_client::{Client, Offset, Position, Reset, Source};

use super::grpc::{decode, find_bookmark};
use super::{BOOKMARK_GROUPS, PARTITIONS, TOPICS, WIRES, Workload};
use crate::check::{Copier, Findings, Log, Partition, Promise, check};
use crate::history::{Event, Fact, Record};

const READERS: [&str; 2] = ["grpc-reader", "kafka-reader"];
const CASES_SHOWN: usize = 3;

impl Workload {
    /// The partitions in which a transaction holds committed readers back.
    pub async fn held_back(&self) -> Result<Vec<String>> {
        let mut held = Vec::new();
        for topic in TOPICS {
            let partitions = self.lead.client.admin().describe_topic(topic).await?.partitions;
            let open = partitions.iter().filter(|it| it.stable_offset != it.end_offset);
            held.extend(open.map(|it| format!("{topic}/{}", it.partition)));
        }
        Ok(held)
    }

    /// The readers that have not reached the end of `log`.
    pub fn behind(&self, log: &Log) -> Vec<String> {
        self.lagging(&["reader"], |reader| {
            log.partitions.iter().filter(|it| it.promise != Promise::Order).all(|partition| {
                let position = reader.positions.get(&(partition.topic.clone(), partition.number));
                position >= partition.records.keys().next_back()
            })
        })
    }

    pub async fn read_log(&self, client: &Client) -> Result<Log> {
        let mut log = Log { partitions: Vec::new(), copiers: Vec::new() };
        for topic in TOPICS {
            let promise = match topic {
                "compacted" => Promise::Latest,
                "async" if self.lead.load.has_power_cuts => Promise::Order,
                _ => Promise::Everything,
            };
            for number in 0..PARTITIONS {
                let mut records = read_partition(client, topic, number).await?;
                if self.lead.load.ttl.is_some() && promise == Promise::Everything {
                    records.extend(self.expired(topic, number).await?);
                }
                log.partitions.push(Partition { topic: topic.into(), number, promise, records });
            }
        }
        for wire in WIRES {
            let bookmarks = client.admin().bookmarks(&format!("{wire}-copier"), &[]).await?;
            for partition in 0..PARTITIONS {
                let bookmark = bookmarks.iter().find(|it| it.partition == partition);
                let bookmark = bookmark.map_or(0, |it| it.offset.0);
                let (from, to) = ("plain".to_owned(), format!("{wire}-copies"));
                log.copiers.push(Copier { from, to, partition, bookmark });
            }
        }
        Ok(log)
    }

    /// What one reader saw of the records that have expired, which stands in for them.
    async fn expired(&self, topic: &str, number: u32) -> Result<Vec<(u64, Record)>> {
        let partitions = self.lead.client.admin().describe_topic(topic).await?.partitions;
        let Offset(start) = partitions[number as usize].start_offset;
        let recorder = self.lead.recorder.lock();
        let events = recorder.history.iter().filter(|event| event.worker == READERS[0]);
        let reads = events.filter_map(|event| match &event.fact {
            Fact::Read { record, offset } if *offset < start => Some((*offset, record)),
            _ => None,
        });
        let here = reads.filter(|(_, record)| record.topic == topic && record.partition == number);
        Ok(here.map(|(offset, record)| (offset, record.clone())).collect())
    }

    /// Fails if the history shows an anomaly. The writers have stopped, and the readers caught up.
    pub async fn audit(&self) -> Result<()> {
        let log = self.read_log(&self.lead.client).await?;
        for found in find_bookmarks(&self.lead.client).await? {
            self.lead.tell(found);
        }

        let recorder = self.lead.recorder.lock();
        println!("  checked {}", recorder.summary());
        if self.lead.load.has_power_cuts {
            let kept: HashSet<_> =
                log.partitions.iter().flat_map(|it| it.records.values()).collect();
            let lost = recorder.history.iter().filter(|event| match &event.fact {
                Fact::Wrote { write, .. } if write.record.topic == "async" => {
                    write.offset.is_some() && !kept.contains(&write.record)
                }
                _ => false,
            });
            println!("  the async topic lost {} of those records, as it may", lost.count());
        }
        judge(&recorder.history, &READERS, &log)
    }
}

pub(super) fn judge(history: &[Event], readers: &[&str], log: &Log) -> Result<()> {
    report(&check(history, readers, log))
}

/// Prints the anomalies, and fails if there are any.
pub fn report(findings: &Findings) -> Result<()> {
    for (anomaly, cases) in findings {
        let shown = cases[..cases.len().min(CASES_SHOWN)].join("; ");
        println!("  {anomaly:?}, {} times: {shown}", cases.len());
    }
    if !findings.is_empty() {
        bail!("the checker has found anomalies");
    }
    Ok(())
}

pub(super) async fn find_bookmarks(client: &Client) -> Result<Vec<Fact>> {
    let mut found = Vec::new();
    for wire in WIRES {
        for group in (0..BOOKMARK_GROUPS).map(|number| format!("{wire}-bookmarker-{number}")) {
            found.push(find_bookmark(&client.admin(), &group).await?);
        }
    }
    Ok(found)
}

async fn read_partition(
    client: &Client,
    topic: &str,
    number: u32,
) -> Result<BTreeMap<u64, Record>> {
    let source = Source::topic(topic).partitions([number]).until(Position::End);
    let builder = client.consumer().subscribe(source).reset(Reset::ToStart);
    let (mut consumer, mut records) = (builder.build().await?, BTreeMap::new());
    while let Some(read) = consumer.next().await.transpose()? {
        records.insert(read.offset().0, decode(&read));
    }
    Ok(records)
}
