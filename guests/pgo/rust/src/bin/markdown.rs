//! Renders HTML. Usage: markdown.wasm DOCUMENT ROUNDS

use pgo_guests::{Outcome, file, rounds};
use pulldown_cmark::{Options, Parser, html};

fn main() -> Outcome {
    let text = file(1)?;
    let mut page = String::new();
    for _ in 0..rounds()? {
        page.clear();
        html::push_html(&mut page, Parser::new_ext(&text, Options::ENABLE_TABLES));
    }
    println!("{page}");
    Ok(())
}
