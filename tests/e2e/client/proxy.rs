//! A TCP proxy between a client and the broker, which can lose replies and cut connections.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use tidelog_client::Client;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::harness::Broker;

/// It runs until the test's runtime ends.
pub struct Proxy {
    /// `None` while it is cut. Dropping the set closes them.
    connections: Mutex<Option<JoinSet<io::Result<()>>>>,
    loses_replies: AtomicBool,
    reply_bytes: AtomicUsize,
}

impl Proxy {
    /// A proxy for `broker`, and a client that goes through it.
    pub async fn start(broker: &Broker) -> (Arc<Proxy>, Client) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let proxy = Arc::new(Proxy {
            connections: Mutex::new(Some(JoinSet::new())),
            loses_replies: AtomicBool::new(false),
            reply_bytes: AtomicUsize::new(0),
        });
        tokio::spawn(Arc::clone(&proxy).accept(listener, broker.address()));
        (proxy, Client::connect(address.to_string()).await.unwrap())
    }

    /// Requests still reach the broker, but nothing comes back.
    pub fn lose_replies(&self) {
        self.loses_replies.store(true, SeqCst);
    }

    /// Closes every connection, and each new one at once.
    pub fn cut(&self) {
        *self.connections.lock().unwrap() = None;
    }

    /// Lets new connections work.
    pub fn mend(&self) {
        self.loses_replies.store(false, SeqCst);
        self.connections.lock().unwrap().get_or_insert_default();
    }

    /// How much the broker has sent.
    pub fn reply_bytes(&self) -> usize {
        self.reply_bytes.load(SeqCst)
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, broker: SocketAddr) {
        loop {
            let (client, _) = listener.accept().await.unwrap();
            if let Some(connections) = &mut *self.connections.lock().unwrap() {
                connections.spawn(Arc::clone(&self).carry(client, broker));
            }
        }
    }

    async fn carry(self: Arc<Self>, mut client: TcpStream, broker: SocketAddr) -> io::Result<()> {
        let mut broker = TcpStream::connect(broker).await?;
        client.set_nodelay(true)?;
        broker.set_nodelay(true)?;
        let (mut from_client, mut to_client) = client.split();
        let (mut from_broker, mut to_broker) = broker.split();
        let replies = async {
            let mut buffer = vec![0; 1 << 16];
            while let len @ 1.. = from_broker.read(&mut buffer).await? {
                self.reply_bytes.fetch_add(len, SeqCst);
                if !self.loses_replies.load(SeqCst) {
                    to_client.write_all(&buffer[..len]).await?;
                }
            }
            Ok(())
        };
        tokio::select! {
            outcome = io::copy(&mut from_client, &mut to_broker) => outcome.map(drop),
            outcome = replies => outcome,
        }
    }
}
