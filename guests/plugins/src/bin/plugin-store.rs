//! A component that exports an interface with a resource.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use exports::demo::shop::stock::{self, Item};

wit_bindgen::generate!({ path: "shop.wit", world: "store" });
export!(Shelf);

static SHELVES: AtomicU32 = AtomicU32::new(0);

struct Shelf {
    capacity: usize,
    items: RefCell<Vec<Item>>,
}

impl stock::Guest for Shelf {
    type Shelf = Self;

    fn shelves() -> u32 {
        SHELVES.load(Relaxed)
    }

    fn clear_out(shelf: stock::Shelf) -> Vec<Item> {
        shelf.get::<Self>().items.take()
    }
}

impl stock::GuestShelf for Shelf {
    fn new(capacity: u32) -> Self {
        SHELVES.fetch_add(1, Relaxed);
        Self {
            capacity: capacity as usize,
            items: RefCell::default(),
        }
    }

    fn put(&self, item: Item) -> Result<(), String> {
        let mut items = self.items.borrow_mut();
        if items.len() == self.capacity {
            return Err(format!("no room for {}", item.name));
        }
        items.push(item);
        Ok(())
    }

    fn worth(&self) -> u32 {
        self.items.borrow().iter().map(|item| item.price).sum()
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        SHELVES.fetch_sub(1, Relaxed);
    }
}

/// Only the exports are called.
fn main() {}
