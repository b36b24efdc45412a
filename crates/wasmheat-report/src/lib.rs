//! Reports that people read, made from any [`Profile`](wasmheat_profile::Profile).
//!
//! ```
//! use wasmheat_profile::Profile;
//! use wasmheat_report::{Grouping, Top};
//!
//! let profile = Profile::from_bytes(b"main;parse 30\nmain 10\n")?;
//! let top = Top::new(&profile, 0, Grouping::Function);
//! assert_eq!((top.rows[0].name, top.rows[0].own), ("parse", 30));
//! assert_eq!((top.rows[1].name, top.rows[1].total), ("main", 40));
//! # Ok::<(), wasmheat_profile::Error>(())
//! ```

mod budgets;
mod comparison;
mod coverage;
mod diff;
mod heap;
mod html;
mod json;
mod line_match;
mod listing;
mod markdown;
mod my_code;
mod my_lines;
mod names;
mod noise;
mod package;
mod size;
mod summary;
mod table;
mod tally;
mod top;
mod tree;
mod units;

pub use budgets::Budgets;
pub use comparison::{Build, Comparison};
pub use coverage::Coverage;
pub use diff::{Change, Diff};
pub use html::{Page, write_html, write_html_diff};
pub use listing::{Annotated, Finder, Language, Listings, Opcodes, Style, Toolchain};
pub use my_code::{Corrections, MyCode};
pub use names::{functions_called, short_name};
pub use summary::Summary;
pub use tally::{Grouping, Row, by_label, label_text};
pub use top::{Order, Top};
pub use tree::Tree;
pub use units::format_value;
