//! A component that imports what `plugin-store` exports.

use demo::shop::stock::{self, Shelf};

wit_bindgen::generate!({ path: "shop.wit", world: "shop" });
export!(Shop);

struct Shop;

impl Guest for Shop {
    /// The worth of the items, how many came back, and how many shelves are left.
    fn order(items: Vec<Item>, capacity: u32) -> Result<(u32, u32, u32), String> {
        let (shelf, spare) = (Shelf::new(capacity), Shelf::new(0));
        items.iter().try_for_each(|item| shelf.put(item))?;
        let worth = shelf.worth();
        drop(spare);
        let count = stock::clear_out(shelf).len() as u32;
        Ok((worth, count, stock::shelves()))
    }

    fn measure(text: String, bytes: Vec<u8>, more: Option<u32>) -> (u32, u32) {
        let sum: u32 = bytes.iter().map(|byte| u32::from(*byte)).sum();
        (text.chars().count() as u32, sum + more.unwrap_or(0))
    }
}

/// Only the exports are called.
fn main() {}
