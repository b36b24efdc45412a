//! Renders a template, with a JSON document as `data`. Liquid's tags, filters, values and scopes
//! are all trait objects. Usage: liquid.wasm TEMPLATE DOCUMENT ROUNDS

use pgo_guests::{Outcome, file, rounds};

fn main() -> Outcome {
    let parser = liquid::ParserBuilder::with_stdlib().build()?;
    let template = parser.parse(&file(1)?)?;
    let data: liquid::model::Value = serde_json::from_str(&file(2)?)?;
    let globals = liquid::Object::from_iter([("data".into(), data)]);
    let mut length = 0;
    for _ in 0..rounds()? {
        length += template.render(&globals)?.len();
    }
    println!("{length}");
    Ok(())
}
