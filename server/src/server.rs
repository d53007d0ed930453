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
use tidelog_broker::access::AccessControl;
use tidelog_broker::{BackgroundTask, Broker, OpenError, threads};
use tidelog_config::{SettingError, Settings};
use tidelog_protocol::{Error, ErrorKind};
use tidelog_storage::disk::{Env, raise_open_file_limit};
use tidelog_storage::log::LogId;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;

use crate::net::{Certificates, Shared, TlsError};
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
        let may_have_users =
            settings.data.dir.join("logs").join(LogId::ACCOUNTS.to_string()).exists();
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
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(version, data_dir = %settings.data.dir.display(), "starting");

        let (broker, access_control) = threads::run_async(open(settings)).await?;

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
        let shared = Shared::new(access_control, certificates);
        Ok(Server { broker, shared, grpc, kafka: listeners, http })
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
        let Server { broker, shared, grpc, kafka, http } = self;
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
        tokio::select! {
            () = stop => {}
            Some(Err(failed)) = tasks.join_next() => resume_unwind(failed.into_panic()),
            Some(Err(failed)) = listeners.join_next() => resume_unwind(failed.into_panic()),
        }
        stopping.cancel();
        broker.begin_stop();
        let drained = tokio::time::timeout(broker.settings.shutdown.timeout, listeners.join_all());
        if drained.await.is_err() {
            tracing::warn!("some connections were still open after shutdown.timeout");
        }
        tasks.join_all().await;
        threads::run_async(async move {
            access_control.flush_audit();
            broker.close().await
        })
        .await
        .map_err(StopError)?;
        tracing::info!("stopped");
        Ok(())
    }
}

async fn open(settings: Settings) -> Result<(Arc<Broker>, Arc<AccessControl>), Cause> {
    // A backup or an unfinished restore would otherwise be taken for a new data folder, and the
    // broker would start with no data and no users.
    let root = &settings.data.dir;
    if root.join("backup.json").exists() {
        return Err(Cause::Open(OpenError::Backup(root.clone())));
    }
    if root.join("restoring.tmp").exists() && !root.join("checkpoint").exists() {
        return Err(Cause::Open(OpenError::Restoring(root.clone())));
    }
    let opened = Broker::open(Env::real(), settings, Box::new(threads::spawn_in_background));
    let broker = Arc::new(opened.await.map_err(Cause::Open)?);
    broker.prepare_to_serve().await;
    let access_control = AccessControl::new(broker.clone()).map_err(Cause::Audit)?;
    first_admin::create(&access_control).await.map_err(Cause::Admin)?;
    if access_control.is_open() {
        broker.settings.check_exposure().map_err(Cause::Setting)?;
    } else {
        for (key, address, _) in broker.settings.exposed().filter(|(.., tls)| !tls) {
            tracing::warn!(
                "{key} is {address} without TLS, so passwords and records can be read on their way"
            );
        }
    }
    Ok((broker, access_control))
}

/// Reloads the TLS files, and keeps any error for `tidelog status` to show.
fn reload_certificates(Shared { certificates, access_control, .. }: &Shared) -> Result<(), Error> {
    let Some(certificates) = certificates else { return Ok(()) };
    let outcome = certificates.reload(access_control.time_of_day());
    access_control.set_certificate_error(outcome.as_ref().err().map(TlsError::to_string));
    outcome.map_err(|cause| ErrorKind::InvalidSetting.because(cause.to_string()))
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
