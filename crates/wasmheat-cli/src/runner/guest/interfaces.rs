//! The interfaces of WASI that a guest can import, as the `-S` options choose them.

use anyhow::Result;
use wasmtime::{Engine, component};
use wasmtime_cli_flags::WasiOptions;
use wasmtime_wasi::{WasiView, p0, p1, p2, p3};
use wasmtime_wasi_config::WasiConfig;
use wasmtime_wasi_http as http;
use wasmtime_wasi_keyvalue::WasiKeyValue;

use super::wasi::Host;
use crate::engine::options::refuse;

/// How a component's calls of WASI 0.2 wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waiting {
    /// They block the thread, which costs least.
    OnThread,
    /// They suspend the guest's fiber.
    OnFiber,
}

pub fn for_module(engine: &Engine, options: &WasiOptions) -> Result<wasmtime::Linker<Host>> {
    let reason = "it is for components, and this is a core module";
    refuse(&[
        (is_on(options.http), "-S http", reason),
        (is_on(options.config), "-S config", reason),
        (is_on(options.keyvalue), "-S keyvalue", reason),
        (is_on(options.tls), "-S tls", reason),
    ])?;
    let mut linker = wasmtime::Linker::new(engine);
    if has_cli(options) {
        p1::add_to_linker_sync(&mut linker, |host: &mut Host| &mut host.wasi)?;
        if options.preview0 != Some(false) {
            p0::add_to_linker_sync(&mut linker, |host: &mut Host| &mut host.wasi)?;
        }
    }
    Ok(linker)
}

pub fn for_component(
    engine: &Engine,
    options: &WasiOptions,
    waiting: Waiting,
) -> Result<component::Linker<Host>> {
    let mut linker = component::Linker::new(engine);
    let (cli, http) = (has_cli(options), is_on(options.http));
    add_p2(&mut linker, options, waiting)?;
    if waiting == Waiting::OnFiber && options.p3 != Some(false) && engine.get_concurrency_support()
    {
        if cli {
            p3::add_to_linker(&mut linker)?;
        } else if http {
            p3::cli::add_to_linker(&mut linker)?;
            p3::clocks::add_to_linker(&mut linker)?;
            p3::random::add_to_linker(&mut linker)?;
        }
        if http {
            http::p3::add_to_linker(&mut linker)?;
        }
        if is_on(options.tls) {
            wasmtime_wasi_tls::p3::add_to_linker(&mut linker)?;
        }
    }
    if is_on(options.config) {
        wasmtime_wasi_config::add_to_linker(&mut linker, |host| WasiConfig::new(&host.config))?;
    }
    if is_on(options.keyvalue) {
        wasmtime_wasi_keyvalue::add_to_linker(&mut linker, |host| {
            WasiKeyValue::new(&host.keyvalue, host.wasi.ctx().table)
        })?;
    }
    Ok(linker)
}

/// Without `wasi:cli`, `wasi:http` comes with the little else that its proxy world has.
fn add_p2(
    linker: &mut component::Linker<Host>,
    options: &WasiOptions,
    waiting: Waiting,
) -> Result<()> {
    let (cli, http) = (has_cli(options), is_on(options.http));
    let has_error_codes = is_on(options.network_error_code);
    match waiting {
        Waiting::OnThread if cli => {
            let mut features = p2::bindings::sync::LinkOptions::default();
            p2::add_to_linker_with_options_sync(
                linker,
                features.network_error_code(has_error_codes),
            )?;
        }
        Waiting::OnFiber if cli => {
            let mut features = p2::bindings::LinkOptions::default();
            p2::add_to_linker_with_options_async(
                linker,
                features.network_error_code(has_error_codes),
            )?;
        }
        Waiting::OnThread if http => p2::add_to_linker_proxy_interfaces_sync(linker)?,
        Waiting::OnFiber if http => p2::add_to_linker_proxy_interfaces_async(linker)?,
        _ => {}
    }
    match waiting {
        Waiting::OnThread if http => http::p2::add_only_http_to_linker_sync(linker)?,
        Waiting::OnFiber if http => http::p2::add_only_http_to_linker_async(linker)?,
        _ => {}
    }
    if is_on(options.tls) {
        let mut features = wasmtime_wasi_tls::p2::LinkOptions::default();
        wasmtime_wasi_tls::p2::add_to_linker(linker, features.tls(true))?;
    }
    Ok(())
}

/// The option that gives a component this import, if it is one that is off by default.
pub fn option_for(import: &str, options: &WasiOptions) -> Option<&'static str> {
    let choices = [
        ("wasi:http/", options.http, "-S http"),
        ("wasi:config/", options.config, "-S config"),
        ("wasi:keyvalue/", options.keyvalue, "-S keyvalue"),
        ("wasi:tls/", options.tls, "-S tls"),
    ];
    let mut choices = choices.into_iter();
    let (.., option) =
        choices.find(|(prefix, given, _)| import.starts_with(prefix) && !is_on(*given))?;
    Some(option)
}

fn has_cli(options: &WasiOptions) -> bool {
    options.cli.or(options.common) != Some(false)
}

fn is_on(option: Option<bool>) -> bool {
    option == Some(true)
}
