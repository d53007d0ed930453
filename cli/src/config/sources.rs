//! Where the broker's settings come from. Each source overrides the ones before it: the defaults,
//! the TOML file, `TIDELOG_*` variables, `--set`, and the named flags.

use std::path::PathBuf;

use anyhow::Result;
use tidelog_config::Settings;

use crate::exit;

/// The flags that `serve` and `config` share, so that the two cannot disagree.
#[derive(clap::Args)]
pub struct Sources {
    /// A TOML file of settings; TIDELOG_* variables beat it, and flags beat both
    #[arg(long, env = "TIDELOG_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// The data folder [default: ./tidelog-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,

    /// The gRPC address to listen on [default: 127.0.0.1:7470]
    #[arg(long, value_name = "ADDR")]
    grpc: Option<String>,

    /// The address to listen on for Kafka clients, or off [default: 127.0.0.1:9092]
    #[arg(long, value_name = "ADDR|off")]
    kafka: Option<String>,

    /// The address for the HTTP API, the console and metrics, or off [default: 127.0.0.1:7480]
    #[arg(long, value_name = "ADDR|off")]
    http: Option<String>,

    /// This node's address for the other nodes of its cluster
    #[arg(long, value_name = "ADDR")]
    peer: Option<String>,

    /// The peer addresses of a cluster's first nodes, the same on every node; needs TIDELOG_CLUSTER_SECRET
    #[arg(long, value_name = "ADDR,ADDR,ADDR")]
    seeds: Option<String>,

    /// What this node may fail together with; a partition's copies go to different racks
    #[arg(long, value_name = "NAME")]
    rack: Option<String>,

    /// Any setting that `tidelog config print` lists; can be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    set: Vec<(String, String)>,

    /// Listen beyond loopback with no user, although anyone who connects may read, write and delete everything
    #[arg(long)]
    allow_anonymous: bool,
}

impl Sources {
    /// Returns the validated settings, and warnings for the caller to show.
    pub fn load(&self) -> Result<(Settings, Vec<String>)> {
        let mut settings = Settings::default();
        if let Some(path) = &self.config {
            settings.apply_file(path)?;
        }
        let warnings = settings.apply_env(std::env::vars_os())?;

        let general = self.set.iter().map(|(key, value)| ("--set", key.as_str(), Some(&**value)));
        let named = [
            ("--data-dir", "data.dir", self.data_dir.as_deref()),
            ("--grpc", "grpc.listen", self.grpc.as_deref()),
            ("--kafka", "kafka.listen", self.kafka.as_deref()),
            ("--http", "http.listen", self.http.as_deref()),
            ("--peer", "cluster.peer", self.peer.as_deref()),
            ("--seeds", "cluster.seeds", self.seeds.as_deref()),
            ("--rack", "cluster.rack", self.rack.as_deref()),
            ("--allow-anonymous", "auth.allow_anonymous", self.allow_anonymous.then_some("true")),
        ];
        for (flag, key, value) in general.chain(named) {
            let Some(value) = value else { continue };
            settings.set(key, value).map_err(|error| exit::usage(format!("{flag}: {error}")))?;
        }
        settings.validate()?;
        Ok((settings, warnings))
    }

    /// Like [`Sources::load`], but prints the warnings on standard error.
    pub fn load_and_warn(&self) -> Result<Settings> {
        let (settings, warnings) = self.load()?;
        warnings.iter().for_each(|warning| exit::note(format_args!("warning: {warning}")));
        Ok(settings)
    }
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE, such as log.level=debug")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}
