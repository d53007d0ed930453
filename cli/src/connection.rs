//! The flags with which every client command finds its broker and logs in. A secret is never a flag,
//! since anyone on the machine can see those.

use std::env::{self, VarError};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command};
use tidelog_client::{Admin, Client, ClientBuilder, Error, ErrorKind, Tls};

use crate::{escape, exit};

/// Flatten this into a command's arguments.
#[derive(Clone, Debug, clap::Args)]
pub struct Connection {
    /// The broker's gRPC address, or those of several nodes with commas between them
    #[arg(short, long, env = "TIDELOG_BROKER", value_name = "HOST:PORT")]
    #[arg(global = true, help_heading = "Connection", default_value = "127.0.0.1:7470")]
    pub broker: String,

    /// Log in as this user, with TIDELOG_PASSWORD or a prompt; or give TIDELOG_TOKEN instead
    #[arg(id = "login", long = "user", env = "TIDELOG_USER", value_name = "NAME")]
    #[arg(global = true, help_heading = "Connection")]
    user: Option<String>,

    /// Use TLS, and trust the system's authorities unless --tls-ca is given
    #[arg(long, global = true, help_heading = "Connection", env = "TIDELOG_TLS", value_parser = BoolishValueParser::new())]
    tls: bool,

    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, env = "TIDELOG_TLS_CA", value_name = "FILE")]
    #[arg(global = true, help_heading = "Connection")]
    tls_ca: Option<PathBuf>,

    /// Use TLS, and show the client certificate in this PEM file
    #[arg(long, env = "TIDELOG_TLS_CERT", value_name = "FILE")]
    #[arg(global = true, help_heading = "Connection")]
    tls_cert: Option<PathBuf>,

    /// That certificate's key, unless it is in the same file
    #[arg(long, env = "TIDELOG_TLS_KEY", value_name = "FILE")]
    #[arg(global = true, help_heading = "Connection")]
    tls_key: Option<PathBuf>,
}

impl Connection {
    /// The same flags, to be given before the command. Clap hands their values on to the command's own
    /// flags, which are global and have the same ids. Defaults and variables are left to those.
    pub fn leading_flags() -> Vec<Arg> {
        let leading =
            |flag: &Arg| flag.clone().global(false).required(false).env(None).default_value(None);
        Connection::augment_args(Command::new("flags")).get_arguments().map(leading).collect()
    }

    /// Refuses a leading flag before a command that connects to no broker, and so would ignore it.
    pub fn check_leading_flags(root: &Command, matches: &ArgMatches) -> Result<()> {
        let command = matches.subcommand_name().and_then(|name| root.find_subcommand(name));
        let Some(command) = command else { return Ok(()) };
        for flag in Connection::leading_flags() {
            let is_given =
                matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
            let takes_it = |own: &Arg| own.get_id() == flag.get_id() && own.is_global_set();
            if is_given && !command.get_arguments().any(takes_it) {
                return Err(exit::usage(format_args!(
                    "`{}` connects to no broker, so --{} cannot come before it",
                    command.get_name(),
                    flag.get_long().unwrap_or_default()
                )));
            }
        }
        Ok(())
    }

    /// Connects, with one attempt. An address that is not `HOST:PORT` is a usage error.
    pub async fn connect(&self) -> Result<Client> {
        let token = secret("TIDELOG_TOKEN")?;
        let user = self.user.as_deref().filter(|it| !it.is_empty());
        let builder = match (user, &token) {
            (Some(user), _) if let Some(password) = secret("TIDELOG_PASSWORD")? => {
                self.builder()?.password(user, &password)
            }
            (_, Some(token)) => self.builder()?.token(token),
            (Some(user), None) => self.builder()?.password(user, &ask_password(user)?),
            (None, None) => self.builder()?,
        };
        builder.connect().await.map_err(|error| match error.kind() {
            ErrorKind::Unauthenticated if user.is_none() && token.is_none() => {
                anyhow!("the broker needs a login: give --user with TIDELOG_PASSWORD, or TIDELOG_TOKEN, or a client certificate that names a user")
            }
            _ => explain(error),
        })
    }

    /// Connects, for a command that only administers.
    pub async fn admin(&self) -> Result<Admin> {
        Ok(self.connect().await?.admin())
    }

    /// Asks whether the broker serves, with no login.
    pub async fn health(&self) -> Result<()> {
        self.builder()?.health().await.map_err(explain)
    }

    fn builder(&self) -> Result<ClientBuilder> {
        let (builder, mut tls) = (Client::builder(&self.broker), Tls::new());
        if let Some(path) = &self.tls_ca {
            tls = tls.ca(read_pem("--tls-ca", path, "CERTIFICATE")?);
        }
        match (&self.tls_cert, &self.tls_key) {
            (Some(cert), key) => {
                let key = read_pem("--tls-key", key.as_ref().unwrap_or(cert), "PRIVATE KEY")?;
                tls = tls.identity(read_pem("--tls-cert", cert, "CERTIFICATE")?, key);
            }
            (None, Some(_)) => return Err(exit::usage("--tls-key needs --tls-cert")),
            (None, None) => {}
        }
        Ok(if self.tls || self.tls_ca.is_some() || self.tls_cert.is_some() {
            builder.tls(tls)
        } else {
            builder
        })
    }
}

fn explain(error: Error) -> anyhow::Error {
    if error.kind() == ErrorKind::InvalidArgument { exit::usage(error) } else { error.into() }
}

/// Reads a secret from the environment. An empty variable counts as unset.
fn secret(variable: &str) -> Result<Option<String>> {
    match env::var(variable) {
        Err(VarError::NotUnicode(_)) => bail!("{variable} is not UTF-8"),
        value => Ok(value.ok().filter(|it| !it.is_empty())),
    }
}

fn ask_password(user: &str) -> Result<String> {
    if !io::stderr().is_terminal() {
        return Err(exit::usage(
            "--user needs TIDELOG_PASSWORD, since there is no terminal to ask on",
        ));
    }
    rpassword::prompt_password(format!("Password of {}: ", escape::line(user)))
        .context("cannot ask for the password")
}

fn read_pem(flag: &str, path: &Path, wanted: &str) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {flag} {path:?}"))?;
    let text = tidelog_config::text_in(&bytes).unwrap_or_default();
    ensure!(
        text.contains(&format!("{wanted}-----")),
        "{flag} {path:?} holds no {} in PEM form",
        wanted.to_lowercase()
    );
    Ok(text.into_owned())
}
