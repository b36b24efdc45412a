//! `--listen` and `--push`: profiles of a guest that is still running.

use std::net::{TcpListener, ToSocketAddrs};
use std::thread::JoinHandle;

use anyhow::{Context, Result, bail, ensure};
use wasmheat::Profiler;
use wasmheat::http::{Pprof, Push, PushCounts, Pusher};

use super::options::Options;
use crate::input::values::secret;
use crate::terminal;

const LISTEN_TOKEN: &str = "WASMHEAT_LISTEN_TOKEN";
const PUSH_TOKEN: &str = "WASMHEAT_PUSH_TOKEN";
const PUSH_USER: &str = "WASMHEAT_PUSH_USER";
const PUSH_PASSWORD: &str = "WASMHEAT_PUSH_PASSWORD";

#[derive(Default)]
pub struct Live {
    listener: Option<(TcpListener, Option<String>)>,
    push: Option<Push>,
    server: Option<(Pprof, JoinHandle<()>)>,
    pusher: Option<Pusher>,
}

impl Live {
    /// Takes the port, where clients wait until `start`.
    pub fn prepare(options: &Options) -> Result<Self> {
        let mut live = Self::default();
        if let Some(address) = &options.live.listen {
            let (listener, token) = (bind(address)?, secret(LISTEN_TOKEN)?);
            let address = listener.local_addr()?;
            if !address.ip().is_loopback() {
                terminal::warning(&match token {
                    Some(_) => format!(
                        "other machines can reach {address}, and the token is not encrypted on its way"
                    ),
                    None => format!(
                        "anyone who can reach {address} can read profiles; set {LISTEN_TOKEN} to require a token"
                    ),
                });
            }
            live.listener = Some((listener, token));
        }
        if let Some(url) = &options.live.push {
            ensure!(options.records(), "--event none has nothing to push");
            live.push = Some(push(url, options)?);
        }
        Ok(live)
    }

    pub fn start(&mut self, profiler: &Profiler, options: &Options) -> Result<()> {
        self.pusher = self
            .push
            .take()
            .map(|push| push.start(profiler))
            .transpose()?;
        let Some((listener, token)) = self.listener.take() else {
            return Ok(());
        };
        let pprof = Pprof::new(profiler).command_line(&options.guest.command);
        let pprof = token.iter().fold(pprof, |pprof, token| pprof.token(token));
        let address = listener.local_addr()?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let served = pprof.clone();
        let thread = std::thread::Builder::new().name("wasmheat-listen".to_owned());
        self.server = Some((
            pprof,
            thread.spawn(move || runtime.block_on(served.serve(listener)))?,
        ));
        if !options.quiet {
            terminal::say(&format!("profiles are at http://{address}/debug/pprof/\n"));
        }
        Ok(())
    }

    /// Answers the clients that are waiting, and pushes what is left.
    pub fn finish(self) -> Option<PushCounts> {
        self.server.iter().for_each(|(pprof, _)| pprof.close());
        let counts = self.pusher.map(Pusher::finish);
        if let Some((_, thread)) = self.server {
            // A panic there has been reported already.
            let _ = thread.join();
        }
        counts
    }
}

/// `6060` and `:6060` are on loopback. The listener does not block.
pub fn bind(address: &str) -> Result<TcpListener> {
    let full = match address.rsplit_once(':') {
        None => format!("127.0.0.1:{address}"),
        Some(("", _)) => format!("127.0.0.1{address}"),
        Some(_) => address.to_owned(),
    };
    let addresses = (full.to_socket_addrs())
        .with_context(|| format!("`{address}` is no address; give a port, or a host and a port"))?;
    let listener = TcpListener::bind(addresses.as_slice())
        .with_context(|| format!("cannot listen on {full}"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

fn push(url: &str, options: &Options) -> Result<Push> {
    let named = options.label.iter().rfind(|(key, _)| key == "service_name");
    let module = options.guest.module().file_stem().unwrap_or_default();
    let application = named.map_or(module.to_string_lossy(), |(_, name)| name.into());
    let mut push = Push::new(url, &application);
    push = options
        .live
        .push_interval
        .into_iter()
        .fold(push, Push::interval);
    push = options
        .live
        .tenant
        .iter()
        .fold(push, |push, tenant| push.tenant(tenant));
    push = match (
        secret(PUSH_TOKEN)?,
        secret(PUSH_USER)?,
        secret(PUSH_PASSWORD)?,
    ) {
        (None, None, None) => push,
        (Some(token), None, None) => push.token(&token),
        (None, Some(user), Some(password)) => push.basic_auth(&user, &password),
        _ => bail!("set either {PUSH_TOKEN}, or both {PUSH_USER} and {PUSH_PASSWORD}"),
    };
    if push.exposes_credentials() {
        terminal::warning("the credentials for pushing are not encrypted on their way; use https");
    }
    Ok(push.on_failure(|cause| terminal::warning(&format!("cannot push a profile: {cause}"))))
}
