//! Starts the broker with its listeners and background tasks, and stops them in order.
//!
//! [`Server::start`] binds the ports before it recovers the data folder, so a port that is taken is
//! reported at once. [`Server::run_until`] then serves. To stop, it closes the listeners, lets the
//! requests in progress finish, waits for the background tasks, and finally syncs and closes the
//! logs.

use std::io;
use std::net::SocketAddr;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tidelog_broker::access::AccessControl;
use tidelog_broker::cluster::Addresses;
use tidelog_broker::{BackgroundTask, Broker, OpenError, threads};
use tidelog_config::{SettingError, Settings};
use tidelog_protocol::{Error, ErrorKind};
use tidelog_storage::disk::{Env, raise_open_file_limit};
use tidelog_storage::log::LogId;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;

use crate::net::{Certificates, Ports, Shared, TlsError, address_text};
use crate::peer;
use crate::{descriptors, first_admin, grpc, http, kafka};

const TLS_RELOAD_INTERVAL: Duration = Duration::from_secs(1);
/// How many connections may wait to be accepted.
const BACKLOG: u32 = 4096;

/// A broker that has recovered its data and holds its ports.
pub struct Server {
    broker: Arc<Broker>,
    shared: Shared,
    grpc: TcpListener,
    kafka: Vec<kafka::Listener>,
    http: Option<TcpListener>,
    /// `None` for a broker on its own.
    node: Option<peer::Node>,
}

/// Why the broker did not start.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct StartError(#[from] Cause);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Setting(SettingError),
    #[error("cannot listen on {address}: {cause}; choose another address with {with}")]
    Listen { with: &'static str, address: SocketAddr, cause: io::Error },
    #[error("cannot find the data folder: {0}")]
    Folder(io::Error),
    #[error(transparent)]
    Open(OpenError),
    #[error(transparent)]
    Tls(TlsError),
    #[error("cannot make the first admin: {0}")]
    Admin(Error),
    #[error(transparent)]
    Audit(io::Error),
}

/// Why a stop was not clean. The next start recovers as it would from a crash.
#[derive(Debug, thiserror::Error)]
#[error("the broker did not stop cleanly: {0}")]
pub struct StopError(Error);

impl Server {
    /// Checks the settings and the files that they name. This neither locks the data folder nor
    /// binds a port.
    pub fn check(settings: &Settings) -> Result<(), StartError> {
        settings.validate().map_err(Cause::Setting)?;
        Certificates::load(&settings.tls).map_err(Cause::Tls)?;
        peer::secret(&settings.cluster).map_err(|error| Cause::Open(error.into()))?;
        let may_have_users = settings.is_clustered()
            || settings.data.dir.join("logs").join(LogId::ACCOUNTS.to_string()).exists();
        if !may_have_users && first_admin::password(&settings.auth).map_err(Cause::Admin)?.is_none()
        {
            settings.check_exposure().map_err(Cause::Setting)?;
        }
        Ok(())
    }

    /// Binds the listeners and recovers the data folder. Connections wait until
    /// [`Server::run_until`].
    pub async fn start(mut settings: Settings) -> Result<Server, StartError> {
        Server::check(&settings)?;
        let certificates = Certificates::load(&settings.tls).map_err(Cause::Tls)?.map(Arc::new);
        settings.data.dir = std::path::absolute(&settings.data.dir).map_err(Cause::Folder)?;
        descriptors::fit_limits(&mut settings, raise_open_file_limit());

        let grpc = bind(settings.grpc.listen, "--grpc")?;
        let kafka =
            settings.kafka.listen.map(|it| bind(it, "--kafka, or give it off")).transpose()?;
        let direct = settings.kafka.direct.map(|it| bind(it, "kafka.direct")).transpose()?;
        let http = settings.http.listen.map(|it| bind(it, "--http, or give it off")).transpose()?;
        let peer_socket = bind_peer(&settings).await?;
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(version, data_dir = %settings.data.dir.display(), "starting");

        check_folder(&settings)?;
        let (node, broker) = match peer_socket {
            Some(socket) => {
                let addresses = addresses(&settings, &grpc, kafka.as_ref(), http.as_ref());
                let (node, broker) =
                    peer::Node::start(settings, socket, addresses).await.map_err(Cause::Open)?;
                (Some(node), broker)
            }
            None => (None, threads::run_async(open_alone(settings)).await?),
        };
        let shared = Shared::new(
            AccessControl::new(broker.clone()).map_err(Cause::Audit)?,
            certificates,
            Ports::of(&grpc, kafka.as_ref(), http.as_ref()),
        );
        if let Some(node) = &node {
            node.serve(&broker, &shared).await;
        }
        threads::run_async(secure(shared.access_control.clone())).await?;

        let mut listeners = Vec::new();
        for (socket, advertised) in
            [(kafka, broker.settings.kafka.advertised.clone()), (direct, None)]
        {
            let Some(socket) = socket else { continue };
            let broker = broker.clone();
            let cluster = threads::run_async(async move { broker.cluster_id().await }).await;
            let cluster = cluster.map_err(|error| Cause::Open(error.into()))?;
            listeners.push(kafka::Listener { socket, advertised, cluster });
        }
        Ok(Server { broker, shared, grpc, kafka: listeners, http, node })
    }

    /// Returns a function that reloads the TLS files at once. They are also reloaded every second.
    pub fn certificate_reloader(&self) -> impl Fn() + Send + use<> {
        let shared = self.shared.clone();
        move || {
            let shared = shared.clone();
            threads::spawn_in_background(Box::new(move || {
                if let Err(error) = reload_certificates(&shared) {
                    tracing::error!(%error, "reloading TLS certificates failed");
                }
            }));
        }
    }

    /// Serves until `stop` completes. Then it gives the requests in progress up to
    /// `shutdown.timeout` to finish, and syncs everything.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), StopError> {
        let Server { broker, shared, grpc, kafka, http, mut node } = self;
        let (stopping, access_control) = (shared.stop.clone(), shared.access_control.clone());
        let (tls, logins) = (shared.certificates.is_some(), !access_control.is_open());

        let (mut tasks, mut repeated) = (JoinSet::new(), broker.background_tasks());
        if tls {
            let (name, shared) = ("reloading TLS certificates", Arc::new(shared.clone()));
            let task =
                BackgroundTask::local(name, TLS_RELOAD_INTERVAL, &shared, reload_certificates);
            repeated.push(task);
        }
        for task in repeated {
            tasks.spawn(task.repeat_until(stopping.clone().cancelled_owned()));
        }
        let limits = stopping.clone().run_until_cancelled_owned(shared.clone().enforce_limits());
        tasks.spawn(limits.map(drop));

        // These are the real addresses, which differ from the settings' if port 0 was asked for.
        let address = |socket: &TcpListener| socket.local_addr().ok().map(tracing::field::display);
        let main_kafka = kafka.first().filter(|_| broker.settings.kafka.listen.is_some());
        tracing::info!(
            grpc = address(&grpc),
            kafka = main_kafka.and_then(|it| address(&it.socket)),
            http = http.as_ref().and_then(address),
            tls,
            logins,
            "listening"
        );
        let mut listeners = JoinSet::new();
        if let Some(socket) = http {
            listeners.spawn(http::serve(shared.clone(), socket));
        }
        for listener in kafka {
            listeners.spawn(kafka::serve(shared.clone(), listener));
        }
        listeners.spawn(grpc::serve(shared, grpc));

        // Only a panic ends a task or a listener early, and the broker must not go on without it.
        let mut failure = None;
        let node_ended =
            node.as_mut().zip(broker.cluster()).map(|(node, cluster)| node.ended(cluster));
        tokio::select! {
            () = stop => {}
            Some(ended) = OptionFuture::from(node_ended) => failure = ended.err(),
            Some(Err(failed)) = tasks.join_next() => resume_unwind(failed.into_panic()),
            Some(Err(failed)) = listeners.join_next() => resume_unwind(failed.into_panic()),
        }
        if let Some(cluster) = broker.cluster() {
            cluster.hand_over().await;
        }
        stopping.cancel();
        broker.begin_stop();
        let drained = tokio::time::timeout(broker.settings.shutdown.timeout, listeners.join_all());
        if drained.await.is_err() {
            tracing::warn!("some connections were still open after shutdown.timeout");
        }
        tasks.join_all().await;
        if let Some(node) = node {
            node.stop().await;
        }
        threads::run_async(async move {
            access_control.flush_audit();
            broker.close().await
        })
        .await
        .map_err(StopError)?;
        failure.map_or(Ok(()), |error| Err(StopError(error)))?;
        tracing::info!("stopped");
        Ok(())
    }
}

fn check_folder(settings: &Settings) -> Result<(), Cause> {
    // A backup or an unfinished restore would otherwise be taken for a new data folder, and the
    // broker would start with no data and no users.
    let root = &settings.data.dir;
    if root.join("backup.json").exists() {
        return Err(Cause::Open(OpenError::Backup(root.clone())));
    }
    if root.join("restoring.tmp").exists() && !root.join("checkpoint").exists() {
        return Err(Cause::Open(OpenError::Restoring(root.clone())));
    }
    if peer::is_recovering(root) {
        return Err(Cause::Open(OpenError::Recovering(root.clone())));
    }
    // A node that has lost its `cluster` file would pass for a broker on its own.
    if peer::is_marked(root) && !settings.is_clustered() {
        return Err(Cause::Open(OpenError::Clustered(root.clone())));
    }
    Ok(())
}

async fn open_alone(settings: Settings) -> Result<Arc<Broker>, Cause> {
    let opened = Broker::open(Env::real(), settings, Box::new(threads::spawn_in_background));
    let broker = Arc::new(opened.await.map_err(Cause::Open)?);
    broker.prepare_to_serve().await;
    Ok(broker)
}

/// Makes the first admin, and refuses to let in anyone from other machines unless that was asked for.
async fn secure(access_control: Arc<AccessControl>) -> Result<(), Cause> {
    let settings = access_control.settings();
    first_admin::create(&access_control).await.map_err(Cause::Admin)?;
    if access_control.is_open() {
        settings.check_exposure().map_err(Cause::Setting)?;
    } else {
        for (key, address, _) in settings.exposed().filter(|(.., tls)| !tls) {
            tracing::warn!(
                "{key} is {address} without TLS, so passwords and records can be read on their way"
            );
        }
    }
    Ok(())
}

/// Reloads the TLS files, and keeps any error for `tidelog status` to show.
fn reload_certificates(Shared { certificates, access_control, .. }: &Shared) -> Result<(), Error> {
    let Some(certificates) = certificates else { return Ok(()) };
    let outcome = certificates.reload(access_control.time_of_day());
    access_control.set_certificate_error(outcome.as_ref().err().map(TlsError::to_string));
    outcome.map_err(|cause| ErrorKind::InvalidSetting.because(cause.to_string()))
}

async fn bind_peer(settings: &Settings) -> Result<Option<TcpListener>, Cause> {
    let Some(address) = settings.cluster.peer.as_ref().map(address_text) else {
        return Ok(None);
    };
    let found = tokio::net::lookup_host(&address)
        .await
        .and_then(|mut it| it.next().ok_or(io::ErrorKind::NotFound.into()));
    let unknown = |cause| {
        Cause::Open(
            ErrorKind::InvalidSetting
                .because(format!("cannot find the address of --peer {address}: {cause}"))
                .into(),
        )
    };
    bind(found.map_err(unknown)?, "--peer").map(Some)
}

/// Where clients are told to find this node. A listener on every interface goes by the peer address's host.
fn addresses(
    settings: &Settings,
    grpc: &TcpListener,
    kafka: Option<&TcpListener>,
    http: Option<&TcpListener>,
) -> Addresses {
    let (peer_host, _) = settings.cluster.peer.as_ref().expect("only a node has addresses to tell");
    let of = |socket: &TcpListener| {
        let local = socket.local_addr().expect("it is bound");
        (
            if local.ip().is_unspecified() { peer_host.clone() } else { local.ip().to_string() },
            local.port(),
        )
    };
    Addresses {
        grpc: address_text(&settings.grpc.advertised.clone().unwrap_or_else(|| of(grpc))),
        kafka: kafka.map(|it| settings.kafka.advertised.clone().unwrap_or_else(|| of(it))),
        http: http.map(|it| address_text(&of(it))),
    }
}

/// Binds a listener. `with` names the flag or setting that the error tells the user to change.
fn bind(address: SocketAddr, with: &'static str) -> Result<TcpListener, Cause> {
    listen(address).map_err(|cause| Cause::Listen { with, address, cause })
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Without this, a restart has to wait for the last run's connections to time out.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
