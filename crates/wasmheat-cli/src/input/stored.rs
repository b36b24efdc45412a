//! Reading a profile from a file or a server.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use wasmheat::Profile;
use wasmheat_wasm::input::Input;

use crate::input::DEFAULT_PROFILE;
use crate::input::values::secret;

pub const HELP: &str =
    "A pprof file, collapsed stacks, a .cpuprofile or Pulley's .data, or the URL of one";
const FETCH_TOKEN: &str = "WASMHEAT_FETCH_TOKEN";

pub fn read(path: &Path) -> Result<Profile> {
    if let Some(url) = as_url(path) {
        return fetch(url);
    }
    ensure!(
        !file_start(path).starts_with(b"\0asm"),
        "{0} is a module, not a profile; record one with `wasmheat run {0}`",
        path.display()
    );
    ensure!(
        path.exists() || path != Path::new(DEFAULT_PROFILE),
        "there is no {} in this folder; name a profile, or record one with `wasmheat run`",
        path.display()
    );
    let port = path
        .to_str()
        .and_then(|it| it.split('/').next()?.rsplit_once(':'));
    ensure!(
        path.exists() || port.is_none_or(|(_, port)| port.parse::<u16>().is_err()),
        "there is no file {0}; for a server, start it with http://, as in \
         http://localhost:6060/debug/pprof/profile",
        path.display()
    );
    Ok(Profile::open(path)?)
}

pub fn as_url(path: &Path) -> Option<&str> {
    let (scheme, _) = path.to_str()?.split_once("://")?;
    (path.to_str()).filter(|_| ["http", "https"].contains(&&*scheme.to_ascii_lowercase()))
}

fn fetch(url: &str) -> Result<Profile> {
    let token = secret(FETCH_TOKEN)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    // What stands before an `@` may be a password.
    let shown = url.rsplit('@').next().unwrap_or(url);
    (runtime.block_on(wasmheat::http::fetch(url, token.as_deref())))
        .map_err(
            |cause| match token.is_none() && cause.contains("answered 401") {
                true => anyhow!("the server wants a token; put it in {FETCH_TOKEN}"),
                false if !url.contains("/debug/pprof/") && cause.contains("collapsed stacks") => {
                    anyhow!("its answer is no profile; add a path such as /debug/pprof/profile")
                }
                false => anyhow!(cause),
            },
        )
        .with_context(|| format!("cannot read {shown}"))
}

/// The first bytes of a regular file. Of a pipe there are none, as they would be missing afterwards.
pub fn file_start(path: &Path) -> Vec<u8> {
    // Whoever reads it next says what is wrong.
    (Input::regular(path).and_then(|mut input| Ok(input.head()?.to_vec()))).unwrap_or_default()
}
