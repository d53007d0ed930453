//! Starting and ending the processes of the nodes, as the server and the machine would.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tidelog_protocol::{Isolation, Offset};
use tidelog_storage::disk::Env;
use tidelog_storage::disk::sim::Sim;
use tidelog_storage::folder::{Replica, Spawn};
use tidelog_storage::log::LogId;
use tidelog_storage::partition::Watermarks;
use tokio::sync::mpsc::UnboundedReceiver;

use super::executor::ProcessId;
use super::port::{Port, Request};
use super::time::{MachineClock, millis};
use super::world::{Machine, Process, World, note};
use crate::access::{AccessControl, Origin};
use crate::cluster::{Addresses, Command, Founding, Member, Platform, Release, Run, Watch};
use crate::meters::Listener;
use crate::{Broker, OpenError};

impl World {
    /// Starts the first machines, and waits until they serve.
    pub async fn form(self: &Rc<Self>, requests: UnboundedReceiver<Request>) {
        self.spawn(|world| world.serve_requests(requests));
        self.spawn(World::hold_elections);
        for machine in 0..if self.plan.grows { 1 } else { self.plan.machines } {
            self.install(machine);
        }
        self.until("the nodes serve", || self.all_machines().all(|it| self.access(it).is_some()))
            .await;
    }

    async fn serve_requests(self: Rc<Self>, mut requests: UnboundedReceiver<Request>) {
        while let Some(request) = requests.recv().await {
            match request {
                Request::Send(envelope, reply) => {
                    self.spawn(|it| it.carry(envelope).map(|it| reply.send(it)))
                }
                Request::Propose(from, command, reply) => {
                    self.spawn(|it| it.propose(from, command).map(|it| reply.send(it)));
                }
            }
        }
    }

    /// Starts a new node on an empty disk, either on the next machine or in place of a machine's old node.
    pub fn install(self: &Rc<Self>, machine: usize) {
        let (folder, peer) = (self.new_uuid(), machine.to_string());
        if self.all_machines().contains(&machine) {
            self.kill(machine);
            self.model.borrow_mut().may_lose_unsynced = true;
            self.damaged.set(self.damaged.get().filter(|it| *it != machine));
        }
        self.agree(match self.all_machines().is_empty() {
            true => Command::Form(Box::new(Founding {
                id: self.new_uuid(),
                folder,
                peer,
                protocol: 1,
                ..Founding::default()
            })),
            false => Command::AddNode { folder, peer, rack: None },
        });
        let node = self.agreed.get().node_with_folder(folder).expect("it has just been added").0;
        note!(self, "m{machine} is node {node}, on an empty disk");
        let disk = Sim::new(self.between(0..u64::MAX));
        let new = Machine {
            disk,
            node,
            starts: 0,
            has_power: true,
            is_stalled: Arc::default(),
            next_sync_delay: Arc::default(),
            process: None,
        };
        let mut machines = self.machines.borrow_mut();
        match machines.get_mut(machine) {
            Some(old) => *old = new,
            None => machines.push(new),
        }
        drop(machines);
        self.start(machine);
    }

    /// Starts the machine's node, unless it runs. A start that fails is tried again.
    pub fn start(self: &Rc<Self>, machine: usize) {
        if self.port(machine).is_some() || self.is_removed(machine) {
            return;
        }
        note!(self, "m{machine} starts");
        self.last_process.set(self.last_process.get() + 1);
        let process = ProcessId(self.last_process.get());
        let port = Arc::new(Port {
            machine,
            process,
            time: self.executor.time.clone(),
            spawned: self.executor.spawned.clone(),
            requests: self.requests.clone(),
            learnt: Watch::default(),
            is_controller: false.into(),
        });
        {
            let machine = &mut self.machines.borrow_mut()[machine];
            (machine.starts, machine.has_power) = (machine.starts + 1, true);
            machine.process = Some(Process { port: port.clone(), broker: None, access: None });
        }
        drop(self.spawn_in(process, self.clone().learn(port.clone())));
        let served = self.spawn_in(process, self.clone().serve(port));
        self.spawn(|world| async move {
            let Some(Err(error)) = served.await else { return };
            note!(world, "m{machine} cannot start: {error}");
            let is_passing = matches!(&error, OpenError::Disk { cause, .. } if !cause.is_damage());
            assert!(
                is_passing || world.is_removed(machine),
                "10: m{machine} does not start: {error}"
            );
            if world.port(machine).is_some_and(|it| it.process == process) {
                world.kill(machine);
                world.sleep(100..500).await;
                world.start(machine);
            }
        });
    }

    async fn serve(self: Rc<Self>, port: Arc<Port>) -> Result<(), OpenError> {
        let (machine, process) = (port.machine, port.process);
        let (number, is_stalled) = {
            let machine = &self.machines.borrow()[machine];
            (machine.starts, machine.is_stalled.clone())
        };
        let clock = MachineClock {
            time: port.time.clone(),
            ahead: millis(self.between(0..self.plan.max_skew + 1)),
        };
        let env = Env { clock: Arc::new(clock), ..self.disk(machine).env() };
        let member = Member {
            id: self.node(machine),
            run: Run { number, nonce: self.new_uuid() },
            addresses: Addresses::default(),
            release: Release::this(),
            platform: port.clone(),
            consensus: port.clone(),
        };
        let syncs = self.sync_threads(port, is_stalled.clone());
        let broker = Broker::join(env, self.plan.settings(), syncs, member).await?;
        let publish = |set: &dyn Fn(&mut Process)| {
            set(self.machines.borrow_mut()[machine].process.as_mut().expect("it runs"))
        };
        publish(&|it| it.broker = Some(broker.clone()));
        broker.cluster().expect("it has joined").wait_until_up().await;
        broker.prepare_to_serve().await;

        for task in broker.background_tasks() {
            let (world, is_stalled) = (self.clone(), is_stalled.clone());
            drop(self.spawn_in(process, async move {
                loop {
                    world.executor.time.sleep(task.pause).await;
                    if task.name == "journalling" {
                        is_stalled.wait_for(|it| !it).await;
                    }
                    if let Err(error) = task.run_once().await {
                        note!(world, "    m{machine}: {} failed: {error}", task.name);
                    }
                }
            }));
        }
        drop(self.spawn_in(process, self.clone().check_commits(machine)));
        let origin = Origin { listener: Listener::Grpc, address: ([127, 0, 0, 1], 0).into() };
        let access = AccessControl::new(broker).expect("it opens no audit log").stranger(origin);
        publish(&|it| it.access = Some(access.clone()));
        Ok(())
    }

    /// Each sync begins a little late, and not while the disk is stalled.
    fn sync_threads(&self, port: Arc<Port>, is_stalled: Arc<Watch<bool>>) -> Spawn {
        let rng = parking_lot::Mutex::new(self.rng.borrow_mut().fork());
        let slowest = self.pick(&[2, 10, 50]);
        let extra = self.machines.borrow()[port.machine].next_sync_delay.clone();
        Box::new(move |job| {
            let delay = millis(rng.lock().u64(..slowest)) + std::mem::take(&mut *extra.lock());
            let (delay, is_stalled) = (port.time.sleep(delay), is_stalled.clone());
            port.spawn(Box::pin(async move {
                delay.await;
                is_stalled.wait_for(|it| !it).await;
                job();
            }));
        })
    }

    /// Shows the model all that this node takes to be committed, whether it leads or follows.
    async fn check_commits(self: Rc<Self>, machine: usize) {
        let mut checked = BTreeMap::<LogId, Offset>::new();
        loop {
            self.sleep(200..400).await;
            for log in self.logs() {
                let Some(replica) = self.replica(machine, log) else { continue };
                let next = checked.entry(log).or_default();
                if replica.watermarks().high_watermark <= *next {
                    continue;
                }
                let Ok(snapshot) = replica.snapshot_for(Isolation::Uncommitted) else { continue };
                let entries = snapshot.read(|view| view.read(view.start.max(*next), u64::MAX));
                for entry in entries.unwrap_or_default() {
                    self.model.borrow_mut().read(log, &entry, Isolation::Uncommitted);
                    *next = entry.head.batch.end_offset();
                }
            }
        }
    }

    /// The partitions of the topics that clients know to have been created, and that still exist.
    pub fn logs(&self) -> Vec<LogId> {
        let (metadata, model) = (self.agreed.get(), self.model.borrow());
        metadata
            .logs()
            .map(|(log, _)| log)
            .filter(|log| model.topics.contains_key(&log.topic))
            .collect()
    }

    pub fn replica(&self, machine: usize, log: LogId) -> Option<Arc<Replica>> {
        self.broker(machine)?.partitions.storage.replica(log)
    }

    pub fn watermarks(&self, machine: usize, log: LogId) -> Watermarks {
        self.replica(machine, log).map(|it| it.watermarks()).unwrap_or_default()
    }

    /// Ends the process as `kill -9` does. The disk is halted first, so that no destructor can tidy up.
    pub fn kill(&self, machine: usize) {
        note!(self, "m{machine} is killed");
        let disk = self.disk(machine);
        disk.halt();
        let process = self.machines.borrow_mut()[machine].process.take();
        if let Some(process) = process.map(|it| it.port.process) {
            self.executor.kill(|owner| owner == process);
        }
        disk.restart();
    }

    pub fn cut_power(&self, machine: usize) {
        self.kill(machine);
        note!(self, "m{machine} loses power");
        self.disk(machine).cut_power();
        self.machines.borrow_mut()[machine].has_power = false;
        self.model.borrow_mut().may_lose_unsynced = true;
    }

    /// Stops the node as an operator would.
    pub async fn stop(&self, machine: usize) {
        let (Some(port), Some(broker)) = (self.port(machine), self.broker(machine)) else { return };
        note!(self, "m{machine} is stopping");
        let closed = self.spawn_in(port.process, async move {
            broker.cluster().expect("it has joined").hand_over().await;
            broker.begin_stop();
            broker.close().await
        });
        if closed.await.is_some() && self.port(machine).is_some_and(|it| it.process == port.process)
        {
            self.kill(machine);
        }
    }

    pub fn set_paused(&self, machine: usize, is_paused: bool) {
        note!(self, "m{machine} is paused: {is_paused}");
        match self.port(machine) {
            Some(port) if is_paused => self.executor.pause(port.process),
            Some(port) => self.executor.resume(port.process),
            None => {}
        }
    }

    /// Holds up one sync, while all others go on.
    pub fn delay_next_sync(&self, machine: usize, delay: Duration) {
        *self.machines.borrow()[machine].next_sync_delay.lock() = delay;
    }

    pub fn set_stalled(&self, machine: usize, is_stalled: bool) {
        note!(self, "the disk of m{machine} is stalled: {is_stalled}");
        self.machines.borrow()[machine].is_stalled.set(is_stalled);
    }
}
