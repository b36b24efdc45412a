//! `bindgen MODULE FOLDER` does what `wasm-bindgen --keep-debug` does for Node and for the web. That
//! command takes several times as long to build.

use std::path::Path;

use wasm_bindgen_cli_support::Bindgen;

fn main() -> anyhow::Result<()> {
    let [_, module, folder] = &Vec::from_iter(std::env::args())[..] else {
        anyhow::bail!("usage: bindgen MODULE FOLDER");
    };
    for (target, is_node) in [("node", true), ("web", false)] {
        let mut bindgen = Bindgen::new();
        bindgen.input_path(module).out_name("planted");
        bindgen.keep_debug(true).omit_default_module_path(false);
        bindgen.nodejs(is_node)?.web(!is_node)?;
        bindgen.generate(Path::new(folder).join(target))?;
    }
    Ok(())
}
