//! `tidelog serve`: the process around the broker library. It reads the settings, starts the log,
//! turns SIGTERM or Ctrl-C into a clean stop, and turns SIGHUP into a reload of the TLS files.

mod logging;
mod runtime;

use anyhow::{Context, Result};
use tidelog_config::{LogFormat, Settings};
use tidelog_server::Server;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::config::Sources;
use crate::signals::Signals;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tidelog serve
  tidelog serve --data-dir /var/lib/tidelog --set topic.retention.ms=1d
  tidelog serve --config tidelog.toml --grpc 0.0.0.0:7470 --allow-anonymous
  TIDELOG_CLUSTER_SECRET=$SECRET tidelog serve --peer a:7471 --seeds a:7471,b:7471,c:7471")]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
}

pub fn run(args: Args) -> Result<()> {
    let runtime = runtime::start().context("cannot start the async runtime")?;
    // Signals are caught from here on, so one that arrives during start-up stops the broker as soon
    // as it has recovered.
    let signals = async { anyhow::Ok((Signals::new()?, signal(SignalKind::hangup())?)) };
    let (stop, hangups) = runtime.block_on(signals).context("cannot listen for signals")?;

    let (settings, warnings) = args.sources.load()?;
    logging::start(&settings.log);
    logging::abort_on_panic();
    for warning in warnings {
        tracing::warn!("{warning}");
    }

    let format = settings.log.format;
    let outcome = runtime.block_on(serve(settings, stop, hangups));
    // Everything is synced, so a read that is stuck on a slow disk need not be waited for.
    runtime.shutdown_background();
    match outcome {
        // A log collector that expects JSON would drop a plain last line, which is the one that
        // says why the broker stopped.
        Err(error) if format == LogFormat::Json => {
            tracing::error!("{error}");
            std::process::exit(1)
        }
        outcome => outcome,
    }
}

async fn serve(settings: Settings, mut signals: Signals, mut hangups: Signal) -> Result<()> {
    // A node may wait for its cluster for ever, so a signal cannot be left until it has started.
    let is_clustered = settings.is_clustered();
    let server = tokio::select! {
        biased;
        server = Server::start(settings) => server?,
        signal = signals.next(), if is_clustered => {
            tracing::info!(signal, "asked to stop before the node was in its cluster");
            return Ok(());
        }
    };
    let reload_certificates = server.certificate_reloader();
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            tracing::info!(signal = "SIGHUP", "asked to reload TLS certificates");
            reload_certificates();
        }
    });
    // Further signals are ignored, because supervisors repeat them and the stop has its own deadline.
    let stop = async move {
        let signal = signals.next().await;
        tracing::info!(signal, "asked to stop");
    };
    Ok(server.run_until(stop).await?)
}
