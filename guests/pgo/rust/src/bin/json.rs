//! Parses and prints. Usage: json.wasm DOCUMENT ROUNDS

use pgo_guests::{Outcome, file, rounds};

fn main() -> Outcome {
    let mut text = file(1)?;
    for _ in 0..rounds()? {
        let value: serde_json::Value = serde_json::from_str(&text)?;
        text = serde_json::to_string_pretty(&value)?;
    }
    println!("{text}");
    Ok(())
}
