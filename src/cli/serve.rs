//! `latchd serve`.

use std::{
    io::IsTerminal,
    net::{SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
};
use tokio_rustls::TlsAcceptor;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

use super::{exit::Exit, start::start};
use crate::{
    http::{self, Access, App, BasePath, Tokens},
    service,
    store::{Location, StoreOptions},
};

/// File descriptors that connections must leave for the store, the log and the auth file.
const SPARE_DESCRIPTORS: u64 = 64;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  latchd serve
  latchd serve --store redis://localhost:6379
  latchd serve --listen 0.0.0.0:7340 --store file:/var/lib/latchd --auth-file tokens.toml")]
pub struct Serve {
    /// The address for HTTP/1.1 and HTTP/2. Beyond loopback it needs a token or --no-auth, and --store
    #[arg(
        long,
        env = "LATCHD_LISTEN",
        default_value = "127.0.0.1:7340",
        value_name = "HOST:PORT"
    )]
    listen: String,
    /// Serve everything under this path, so that a proxy can pass URLs on untouched
    #[arg(
        long,
        env = "LATCHD_BASE_PATH",
        default_value = "/",
        value_name = "PATH"
    )]
    base_path: BasePath,
    /// file:DIR, memory, postgres://…, redis://…, rediss://…, redis+cluster://HOST:PORT,… or redis+sentinel://HOST:PORT,…/NAME
    /// [default: a file store in the user's state folder]
    // Text, since clap would repeat a bad value in its error, password and all.
    #[arg(long, env = "LATCHD_STORE", hide_env_values = true, value_name = "URL")]
    store: Option<String>,
    /// Where a node on a shared store keeps what must outlive it. Nodes on one host can share it
    /// [default: latchd-nodes in the user's state folder]
    #[arg(long, env = "LATCHD_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
    /// One bearer token with every right
    #[arg(
        long,
        env = "LATCHD_TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true,
        value_name = "SECRET"
    )]
    token: Option<String>,
    /// A TOML file of tokens with roles, key prefixes and quotas. SIGHUP reloads it
    #[arg(long, env = "LATCHD_AUTH_FILE", value_name = "FILE")]
    auth_file: Option<PathBuf>,
    /// Serve anyone who can connect
    #[arg(long, env = "LATCHD_NO_AUTH", value_parser = clap::builder::BoolishValueParser::new())]
    no_auth: bool,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(
        long,
        env = "LATCHD_TLS_CERT",
        requires = "tls_key",
        value_name = "FILE"
    )]
    tls_cert: Option<PathBuf>,
    /// The PEM key of that certificate
    #[arg(
        long,
        env = "LATCHD_TLS_KEY",
        requires = "tls_cert",
        value_name = "FILE"
    )]
    tls_key: Option<PathBuf>,
    /// Threads that serve requests [default: half the cores, at most 4]
    #[arg(long, env = "LATCHD_THREADS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: Option<u16>,
    /// How to write the log, which goes to standard error
    #[arg(
        long,
        env = "LATCHD_LOG_FORMAT",
        default_value = "text",
        ignore_case = true,
        value_name = "FORMAT"
    )]
    log_format: LogFormat,
    /// off, error, warn, info or debug, which adds a line for each request
    #[arg(
        long,
        env = "LATCHD_LOG_LEVEL",
        default_value = "info",
        value_name = "LEVEL"
    )]
    log_level: LevelFilter,
    // So that clap does not repeat a store's URL whose `--store` was forgotten.
    #[arg(hide = true)]
    stray: Vec<String>,
    #[command(flatten)]
    store_options: StoreOptions,
    #[command(flatten)]
    service_limits: service::Limits,
    #[command(flatten)]
    http_limits: http::Limits,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Serve {
    pub fn run(self) -> Result<(), Exit> {
        self.start_log();
        // A node whose lock engine has panicked must not go on answering.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::abort();
        }));
        // The kernel's work on the sockets, and the store, need cores too.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut runtime = match self.threads.map_or((cores / 2).min(4), usize::from) {
            0 | 1 => tokio::runtime::Builder::new_current_thread(),
            threads => {
                let mut runtime = tokio::runtime::Builder::new_multi_thread();
                runtime.worker_threads(threads);
                runtime
            }
        };
        let runtime = runtime.enable_all().build()?;
        let outcome = runtime.block_on(async {
            tokio::spawn(self.serve())
                .await
                .expect("a panic ends the process")
        });
        // All that was acknowledged is stored, so a disk or a name lookup that hangs need not be waited for.
        std::mem::forget(runtime);
        outcome
    }

    async fn serve(mut self) -> Result<(), Exit> {
        let (mut terminate, mut interrupt) = (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        );
        let mut hang_up = signal(SignalKind::hangup())?;
        let address = self
            .listen
            .trim()
            .to_socket_addrs()
            .ok()
            .and_then(|mut found| found.next());
        let address = address.ok_or_else(|| {
            Exit::usage("`--listen` is a host and a port, such as 127.0.0.1:7340")
        })?;
        let tokens =
            Tokens::load(self.token.as_deref(), self.auth_file.as_deref()).map_err(Exit::usage)?;
        self.refuse_bad_settings(address, &tokens)
            .map_err(Exit::usage)?;
        let location: Location = self
            .store
            .as_deref()
            .unwrap_or("file:")
            .parse()
            .map_err(Exit::usage)?;
        let tls = self
            .tls_cert
            .as_deref()
            .zip(self.tls_key.as_deref())
            .map(|(cert, key)| load_tls(cert, key));
        let tls = tls.transpose().map_err(Exit::usage)?;
        self.http_limits.max_connections = self
            .http_limits
            .max_connections
            .min(descriptors_for_connections()?)
            .max(2);

        let listener = listen(address).map_err(|error| {
            Exit::failure(format!(
                "cannot listen on {address}: {error}; choose another address with `--listen`"
            ))
        })?;
        let started = start(
            &location,
            &self.store_options,
            self.state,
            self.service_limits,
            listener.local_addr()?,
        )
        .await?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}{}", listener.local_addr()?, &*self.base_path);
        let access = Access::new(tokens, self.no_auth);
        let app = App::new(
            started.service.clone(),
            access,
            self.http_limits,
            self.base_path,
        );
        tracing::info!(store = %location, "listening on {url}");

        let signals = async {
            loop {
                tokio::select! {
                    _ = terminate.recv() => break,
                    _ = interrupt.recv() => break,
                    _ = hang_up.recv(), if self.auth_file.is_some() => match Tokens::load(self.token.as_deref(), self.auth_file.as_deref()) {
                        Ok(tokens) => {
                            app.access().reload(tokens);
                            tracing::info!("reloaded the auth file");
                        }
                        Err(cause) => tracing::error!(cause, "refused the auth file; the old tokens stay"),
                    },
                }
            }
            tracing::info!("shutting down");
        };
        http::serve(listener, tls, app.clone(), signals).await;
        started.stop().await;
        Ok(())
    }

    fn refuse_bad_settings(&self, address: SocketAddr, tokens: &Tokens) -> Result<(), String> {
        let exposed = !address.ip().to_canonical().is_loopback();
        if !self.stray.is_empty() {
            Err("`serve` takes only flags; a store goes after `--store`".into())
        } else if self.no_auth && !tokens.is_empty() {
            Err("`--no-auth` contradicts `--token` and `--auth-file`; give one or the other".into())
        } else if exposed && tokens.is_empty() && !self.no_auth {
            Err(format!(
                "anyone who can reach {address} could break locks; give `--token`, `--auth-file` or `--no-auth`"
            ))
        } else if exposed && self.store.is_none() {
            Err(format!(
                "listening on {address} needs `--store`, since replicas that each used their own file would all \
                 grant the same key; give `postgres://…` or `redis://…` for many nodes, or `file:DIR` for exactly one"
            ))
        } else {
            Ok(())
        }
    }

    fn start_log(&self) {
        let log = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        let log = match self.log_format {
            LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).boxed(),
            LogFormat::Json => log.json().flatten_event(true).boxed(),
        };
        // The libraries' own lines can hold URLs and headers, and so secrets.
        tracing_subscriber::registry()
            .with(log)
            .with(Targets::new().with_target("latchd", self.log_level))
            .init();
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    // Connections inherit it. The kernel would otherwise keep megabytes for each client that does not read.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_notsent_lowat(32 << 10)?;
    socket.bind(address)?;
    // The kernel lowers this to its own limit. The usual 128 would drop a burst of waiters.
    socket.listen(65_535)
}

/// Takes all the descriptors that the process may have, and says how many are for clients.
fn descriptors_for_connections() -> std::io::Result<usize> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let most = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
    Ok((most - SPARE_DESCRIPTORS.min(most / 2))
        .try_into()
        .unwrap_or(usize::MAX))
}

fn load_tls(cert: &Path, key: &Path) -> Result<TlsAcceptor, String> {
    let unreadable = |path: &Path, what, error| {
        format!("cannot read a PEM {what} from {}: {error}", path.display())
    };
    let chain =
        CertificateDer::pem_file_iter(cert).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.map_err(|error| unreadable(cert, "certificate", error))?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, "key", error))?;
    let config = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    );
    let config = config
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key));
    let mut config = config
        .map_err(|error| format!("`--tls-cert` and `--tls-key` do not make a pair: {error}"))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}
