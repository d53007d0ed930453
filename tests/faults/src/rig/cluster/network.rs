//! The network between a cluster's nodes and its clients.
//!
//! Each node has a network namespace, and the clients use this process's. The only way out of each is
//! a TUN device, and this process carries the IP packets from one device to another. So it can drop or
//! delay them on any link, in either direction, on kernels that lack netem too. TCP is the kernel's own.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Ipv4Addr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustix::fs::OFlags;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};
use tokio::io::unix::AsyncFd;
use tokio::runtime::{self, Runtime};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::rig::process::run;

const TUNSETIFF: Opcode = opcode::write::<i32>(b'T', 202);
/// `IFF_TUN | IFF_NO_PI`: bare IP packets.
const TUN_FLAGS: u16 = 0x1001;
const MTU: usize = 9000;

/// A machine on the network, known by the last byte of its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Host(pub u8);

impl Host {
    pub const CLIENTS: Host = Host(100);

    /// The range is one that is reserved for tests of networks.
    pub fn ip(self) -> Ipv4Addr {
        Ipv4Addr::new(198, 18, 0, self.0)
    }
}

/// What becomes of the packets that one host sends to another.
#[derive(Clone, Copy)]
pub enum Link {
    Cut,
    Lossy {
        percent: u8,
    },
    /// Each packet takes up to a quarter longer than `delay`, so some overtake others.
    Slow {
        delay: Duration,
    },
}

pub struct Network {
    switch: Arc<Mutex<Switch>>,
    /// The switch has a thread of its own, so that busy clients do not hold packets up.
    runtime: Option<Runtime>,
}

#[derive(Default)]
struct Switch {
    ports: HashMap<Host, Port>,
    /// By sender and receiver. The other links are sound.
    links: HashMap<(Host, Host), Link>,
    harmed_packets: u64,
}

struct Port {
    device: Arc<AsyncFd<File>>,
    reader: JoinHandle<()>,
}

impl Network {
    /// A network that has only the clients on it.
    pub fn new() -> Result<Network> {
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let network = Network { switch: Arc::default(), runtime: Some(runtime) };
        network.plug(Host::CLIENTS, None)?;
        Ok(network)
    }

    /// Connects `host`, which is in `namespace`, or else in that of this process.
    pub fn plug(&self, host: Host, namespace: Option<&Namespace>) -> Result<()> {
        let _context = self.runtime.as_ref().expect("only a drop takes it").enter();
        let (device, name) = open_tun().context("cannot run here, for want of a TUN device")?;
        let mut ip = String::new();
        if let Some(Namespace(path)) = namespace {
            run(Command::new("ip").args(["link", "set", &name, "netns"]).arg(path))?;
            ip += "ip link set lo up; ";
        }
        ip += &format!("ip address add {}/24 dev {name}; ", host.ip());
        ip += &format!("ip link set {name} mtu {MTU} txqueuelen 10000 up");
        run(Command::new("nsenter").args(namespace.map(Namespace::flag)).args(["sh", "-ec", &ip]))?;

        let device = Arc::new(device);
        let mut switch = self.switch.lock();
        let reader = tokio::spawn(carry(Arc::clone(&self.switch), host, Arc::clone(&device)));
        switch.ports.insert(host, Port { device, reader });
        Ok(())
    }

    /// Nothing that `host` sends from now on arrives anywhere.
    pub fn unplug(&self, host: Host) {
        if let Some(port) = self.switch.lock().ports.remove(&host) {
            port.reader.abort();
        }
    }

    /// Harms the packets that go from any of `senders` to any of `receivers`.
    pub fn harm_one_way(&self, senders: &[Host], receivers: &[Host], link: Link) {
        let links = senders.iter().flat_map(|&from| receivers.iter().map(move |&to| (from, to)));
        self.switch.lock().links.extend(links.map(|ends| (ends, link)));
    }

    pub fn harm(&self, one_side: &[Host], other_side: &[Host], link: Link) {
        self.harm_one_way(one_side, other_side, link);
        self.harm_one_way(other_side, one_side, link);
    }

    pub fn heal(&self) {
        self.switch.lock().links.clear();
    }

    /// How many packets have been dropped or delayed on harmed links.
    pub fn harmed_packets(&self) -> u64 {
        self.switch.lock().harmed_packets
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.switch.lock().ports.clear();
        self.runtime.take().expect("it is dropped once").shutdown_background();
    }
}

/// Passes on each packet that `from` sends.
async fn carry(switch: Arc<Mutex<Switch>>, from: Host, device: Arc<AsyncFd<File>>) {
    let mut buffer = vec![0; MTU];
    while let Ok(mut ready) = device.readable().await {
        let Ok(read) = ready.try_io(|device| device.get_ref().read(&mut buffer)) else { continue };
        let Ok(len) = read else { return };
        let packet = &buffer[..len];
        let is_ipv4 = len >= 20 && packet[0] >> 4 == 4;
        let mut state = switch.lock();
        if !is_ipv4 || !state.ports.get(&from).is_some_and(|it| Arc::ptr_eq(&it.device, &device)) {
            continue;
        }
        let to = Host(packet[19]);
        match state.links.get(&(from, to)) {
            Some(Link::Cut) => state.harmed_packets += 1,
            Some(&Link::Lossy { percent }) if fastrand::u8(..100) < percent => {
                state.harmed_packets += 1;
            }
            Some(&Link::Slow { delay }) => {
                state.harmed_packets += 1;
                let (switch, packet) = (Arc::clone(&switch), packet.to_vec());
                tokio::spawn(async move {
                    sleep(delay.mul_f64(1.0 + fastrand::f64() / 4.0)).await;
                    switch.lock().deliver(to, &packet);
                });
            }
            _ => state.deliver(to, packet),
        }
    }
}

impl Switch {
    fn deliver(&self, to: Host, packet: &[u8]) {
        if let Some(port) = self.ports.get(&to) {
            // A packet that the device refuses is lost, as on any network.
            let _ = port.device.get_ref().write(packet);
        }
    }
}

/// Makes a device, which lasts until its file is closed, and returns the name that the kernel gave it.
#[allow(unsafe_code)]
fn open_tun() -> Result<(AsyncFd<File>, String)> {
    /// Linux's `struct ifreq`.
    #[repr(C, align(8))]
    #[derive(Default)]
    struct Request {
        name: [u8; 16],
        flags: u16,
        padding: [u8; 22],
    }

    let flags = OFlags::NONBLOCK.bits().cast_signed();
    let file = File::options().read(true).write(true).custom_flags(flags).open("/dev/net/tun")?;
    let mut request = Request { flags: TUN_FLAGS, ..Request::default() };
    // SAFETY: this request reads and writes one `struct ifreq`, and `Request` is as large.
    unsafe { ioctl(&file, Updater::<TUNSETIFF, Request>::new(&mut request)) }?;
    // SAFETY: the file owns its descriptor, and nothing replaces it.
    let device = unsafe { AsyncFd::register(file) }.map_err(io::Error::from)?;
    Ok((device, String::from_utf8_lossy(&request.name).trim_end_matches('\0').to_owned()))
}

/// A network namespace, which a mount on a file keeps alive.
pub struct Namespace(PathBuf);

impl Namespace {
    pub fn new(path: &Path) -> Result<Namespace> {
        File::create(path)?;
        run(Command::new("unshare").arg(format!("--net={}", path.display())).arg("true"))?;
        Ok(Namespace(path.to_owned()))
    }

    /// What `nsenter` takes to enter it.
    pub fn flag(&self) -> String {
        format!("--net={}", self.0.display())
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if let Err(error) = run(Command::new("umount").arg(&self.0)) {
            eprintln!("{error:#}");
        }
    }
}
