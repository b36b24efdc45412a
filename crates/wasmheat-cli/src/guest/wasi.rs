//! The world that a guest sees.

use anyhow::{Context, Result};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::{FsPerms, WasiCtxBuilder, WasiCtxView, WasiView};

use super::Arguments;

pub struct Host {
    pub wasi: WasiP1Ctx,
}

impl Host {
    pub fn new(arguments: &Arguments) -> Result<Self> {
        let mut builder = WasiCtxBuilder::new();
        // File work then happens on the guest's thread, where the profile sees it.
        builder.inherit_stdio().allow_blocking_current_thread(true);

        // Like Wasmtime, we keep the module's folder from the guest.
        let program = arguments.module().file_name().unwrap_or_default();
        builder
            .arg(program.to_string_lossy())
            .args(&arguments.command[1..]);

        for variable in &arguments.env {
            if let Some((name, value)) = variable.split_once('=') {
                builder.env(name, value);
            } else if let Some(value) = std::env::var_os(variable) {
                let value = value.to_str();
                builder.env(
                    variable,
                    value.with_context(|| format!("${variable} is not UTF-8"))?,
                );
            }
        }
        for folder in &arguments.dir {
            let (host, guest) = folder.split_once("::").unwrap_or((folder, folder));
            (builder.preopened_dir(host, guest, FsPerms::ReadWrite))
                .map_err(anyhow::Error::from)
                .with_context(|| format!("cannot open the folder {host}"))?;
        }
        Ok(Self {
            wasi: builder.build_p1(),
        })
    }
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.ctx()
    }
}
