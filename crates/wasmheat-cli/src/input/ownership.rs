//! What the user says of which code is theirs.

use clap::Args;
use wasmheat::Profile;
use wasmheat_report::{Corrections, MyCode};

use crate::terminal;

#[derive(Args, Clone, Default)]
pub struct Ownership {
    /// Take this package, folder, file or function as your code too. * is any text. Repeatable
    #[arg(long, value_name = "PATTERN")]
    my_code: Vec<String>,

    /// Do not take this package, folder, file or function as your code. Repeatable
    #[arg(long, value_name = "PATTERN")]
    not_my_code: Vec<String>,
}

impl Ownership {
    pub fn is_corrected(&self) -> bool {
        !self.my_code.is_empty() || !self.not_my_code.is_empty()
    }

    pub fn corrections(&self) -> Corrections {
        let mut corrections = Corrections::default();
        // A profile's paths know nothing of the working directory.
        let resolve = |pattern: &String| {
            let is_relative = matches!(pattern.as_str(), "." | "./") || pattern.starts_with("..");
            let path = is_relative
                .then(|| std::fs::canonicalize(pattern).ok())
                .flatten();
            path.map_or_else(
                || pattern.clone(),
                |it| it.to_string_lossy().replace('\\', "/"),
            )
        };
        corrections.mine.extend(self.my_code.iter().map(resolve));
        corrections
            .not_mine
            .extend(self.not_my_code.iter().map(resolve));
        corrections
    }

    /// Warns of each pattern that matches nothing.
    pub fn judge<'a>(&self, profile: &'a Profile) -> MyCode<'a> {
        let my_code = MyCode::new(profile, &self.corrections());
        for pattern in &my_code.unmatched {
            terminal::warning(&format!(
                "no package, file or function of the profile matches `{pattern}`; list them with \
                 `wasmheat top --by package` or `--by file`"
            ));
        }
        my_code
    }
}
