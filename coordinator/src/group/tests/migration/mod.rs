//! Groups that move between the classic protocol and the others, one member at a time.

mod client;
mod rules;
mod simulation;

use ErrorKind::*;

use super::classic::{identity, offering};
use super::consumer::{Logs, first, request};
use super::*;
use crate::group::classic::Phase;
use client::ClassicConsumer;

enum Client {
    Classic(ClassicConsumer),
    /// A member of the consumer protocol. Its epoch is 0 until it has joined.
    Consumer {
        epoch: i32,
        owned: Logs,
    },
}

/// Clients of both Kafka protocols, which read the topic `t`.
struct Mixed {
    coordinator: Coordinator,
    clients: BTreeMap<String, Client>,
}

impl Client {
    fn owned(&self) -> BTreeSet<u32> {
        match self {
            Client::Classic(consumer) => consumer.owned.clone(),
            Client::Consumer { owned, .. } => owned.iter().map(|log| log.partition).collect(),
        }
    }
}

impl Mixed {
    fn new(partitions: u32) -> Mixed {
        let coordinator = Coordinator::with_topics(&[("t", partitions)]);
        Mixed { coordinator, clients: BTreeMap::new() }
    }

    fn start_classic(&mut self, id: &str, is_cooperative: bool) {
        self.clients.insert(id.into(), Client::Classic(ClassicConsumer::new(id, is_cooperative)));
    }

    fn start_consumer(&mut self, id: &str) {
        self.clients.insert(id.into(), Client::Consumer { epoch: 0, owned: Logs::new() });
    }

    /// Lets one client take its next step, and checks that no partition then has two readers.
    fn act(&mut self, id: &str) -> Result<()> {
        let it = &mut self.coordinator;
        match self.clients.get_mut(id).unwrap() {
            Client::Classic(consumer) => consumer.act(it)?,
            Client::Consumer { epoch, owned } => {
                let mut request = if *epoch == 0 { first(id) } else { request(id, *epoch) };
                request.owned = Some(owned.clone());
                request.metadata.static_id = identity(id, 0).static_id;
                *owned = it.send(request)?;
                *epoch = it.member(id).epoch();
            }
        }
        let mut read = BTreeSet::new();
        for partition in self.clients.values().flat_map(Client::owned) {
            assert!(read.insert(partition), "partition {partition} has two readers");
        }
        Ok(())
    }

    fn close(&mut self, id: &str) {
        let it = &mut self.coordinator;
        match self.clients.remove(id).unwrap() {
            Client::Classic(ClassicConsumer { who, .. }) => {
                drop(it.step(|group, step| Ok(group.classic_leave(&[who], step))));
            }
            Client::Consumer { .. } => drop(it.send(request(id, -1))),
        }
    }

    /// Lets all the clients take plenty of steps, with no time passing.
    fn settle(&mut self) {
        for _ in 0..60 {
            self.ids().iter().for_each(|id| self.act(id).unwrap());
            self.coordinator.tick_after(0);
        }
        self.assert_settled();
    }

    #[track_caller]
    fn assert_settled(&self) {
        let (group, logs) = (self.coordinator.group(), self.coordinator.logs("t"));
        assert_eq!(group.size(), self.clients.len());
        assert_ne!(group.state(), GroupState::Rebalancing);
        let is_consumer = |client: &Client| matches!(client, Client::Consumer { .. });
        assert_eq!(group.is_broker_assigned(), self.clients.values().any(is_consumer));
        let holding = |client: &Client| {
            assert!(!matches!(client, Client::Classic(consumer) if !consumer.is_settled()));
            let owned = client.owned().into_iter().map(|partition| logs[partition as usize]);
            (logs.iter().copied().collect(), owned.collect())
        };
        assert_complete_and_balanced(&Vec::from_iter(self.clients.values().map(holding)));
    }

    fn ids(&self) -> Vec<String> {
        self.clients.keys().cloned().collect()
    }

    fn classic(&self, id: &str) -> &ClassicConsumer {
        let Client::Classic(consumer) = &self.clients[id] else { panic!("{id} is not classic") };
        consumer
    }
}
