//! Names the platforms that have the signal sampler, once.

fn main() {
    let target = |key: &str| std::env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(signal_sampler)");
    if target("OS") == "linux"
        && target("POINTER_WIDTH") == "64"
        && matches!(target("ARCH").as_str(), "x86_64" | "aarch64")
    {
        println!("cargo::rustc-cfg=signal_sampler");
    }
}
