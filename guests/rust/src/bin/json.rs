use guests::Words;
use serde_json::{Value, json};

fn main() -> serde_json::Result<()> {
    let mut words = Words::default();
    let order = |id| {
        let price = f64::from(words.number(10_000)) / 100.0;
        json!({ "id": id, "note": words.sentence(6), "price": price, "tags": [1, true, null] })
    };
    let mut text = Value::from_iter((0..200).map(order)).to_string();
    for _ in 0..guests::size() {
        let orders: Value = serde_json::from_str(&text)?;
        text = serde_json::to_string_pretty(&orders)?;
    }
    println!("{}", text.len());
    Ok(())
}
