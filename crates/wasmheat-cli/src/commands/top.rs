//! `wasmheat top`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use wasmheat::Profile;
use wasmheat_report::{Coverage, Grouping, MyCode, Order, Summary, Top, Tree, by_label};

use crate::input::selection::{self, Selection, print_notes};
use crate::input::sources::Naming;
use crate::input::{DEFAULT_PROFILE, stored};
use crate::terminal;

#[derive(Args)]
pub struct Arguments {
    #[arg(default_value = DEFAULT_PROFILE, help = stored::HELP)]
    profile: PathBuf,

    #[command(flatten)]
    view: View,

    /// Which value ranks the rows
    #[arg(long, value_enum, default_value = "self")]
    sort: Sort,

    /// Show who calls whom, from the roots down
    #[arg(long, conflicts_with_all = ["by", "sort"])]
    tree: bool,

    /// Write JSON, with exact values
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    naming: Naming,
}

/// What the commands that list rows have in common.
#[derive(Args)]
pub struct View {
    /// What makes a row: function, line, file, package or label:KEY
    #[arg(long, default_value = "function", value_name = "WHAT", value_parser = By::parse)]
    by: By,

    /// Show names whole, with their templates' arguments and their paths
    #[arg(long)]
    pub full_names: bool,

    /// How many rows to show; 0 shows all
    #[arg(short = 'n', long, default_value_t = 30, value_name = "ROWS")]
    limit: usize,

    #[command(flatten)]
    pub selection: Selection,
}

#[derive(Clone)]
enum By {
    Frames(Grouping),
    Label(String),
}

impl By {
    fn parse(text: &str) -> Result<Self> {
        Ok(match (text, text.strip_prefix("label:")) {
            ("function", _) => Self::Frames(Grouping::Function),
            ("line", _) => Self::Frames(Grouping::Line),
            ("file", _) => Self::Frames(Grouping::File),
            ("package", _) => Self::Frames(Grouping::Package),
            (_, Some(key)) if !key.is_empty() => Self::Label(key.to_owned()),
            _ => bail!("it must be function, line, file, package or label:KEY"),
        })
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Sort {
    #[value(name = "self")]
    Own,
    Total,
}

impl View {
    pub fn grouping(&self) -> Grouping {
        match self.by {
            By::Frames(grouping) => grouping,
            By::Label(_) => Grouping::Label,
        }
    }

    /// The profile whose frames make the rows.
    pub fn arrange(&self, profile: Profile, path: &Path) -> Result<Profile> {
        let By::Label(key) = &self.by else {
            return Ok(profile);
        };
        let is_known = selection::labels(&profile).any(|label| label.key == *key);
        ensure!(is_known, selection::no_such_key(&profile, key, path));
        Ok(by_label(&profile, key))
    }

    /// `-n 0` asks for every row.
    pub fn hides_start_up(&self) -> bool {
        self.limit != 0 && matches!(self.grouping(), Grouping::Function | Grouping::Line)
    }

    pub fn limit(&self) -> usize {
        if self.limit == 0 {
            usize::MAX
        } else {
            self.limit
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let view = &arguments.view;
    let sources = arguments.naming.sources();
    let (path, folder) = (&arguments.profile, std::env::current_dir().ok());
    let whole = view.selection.open_uncharged(path, &sources)?;
    let profile = view.arrange(view.selection.charge(whole.clone(), path)?, path)?;
    let (sample_type, width) = (profile.default_sample_type(), terminal::stdout_width());
    terminal::print(&if arguments.tree {
        let mut tree = Tree::new(&profile, sample_type);
        tree.has_full_names = view.full_names;
        match arguments.json {
            true => tree.json(view.limit()),
            false => tree.render(view.limit(), width),
        }
    } else {
        let mut top = Top::new(&profile, sample_type, view.grouping());
        top.has_full_names = view.full_names;
        if let Sort::Total = arguments.sort {
            top.sort(Order::Total);
        }
        match arguments.json {
            true => top.json(view.limit()),
            false => render(top, &whole, view, folder.as_deref()),
        }
    })?;
    print_notes(&profile);
    Ok(ExitCode::SUCCESS)
}

/// A table of functions follows the user's own hottest lines. `whole` still has what those call.
fn render(mut top: Top<'_>, whole: &Profile, view: &View, folder: Option<&Path>) -> String {
    let width = terminal::stdout_width();
    let my_code = MyCode::new(whole, &view.selection.ownership.corrections());
    if let (Grouping::File, Some(coverage)) = (view.grouping(), Coverage::new(&my_code)) {
        return coverage.render(width, folder) + &Summary::new(&my_code, width, folder).ownership();
    }
    if view.hides_start_up() {
        top.leave_out_start_up(&my_code);
    }
    if view.grouping() != Grouping::Function {
        return top.render(view.limit(), width, folder);
    }
    let summary = Summary::new(&my_code, width, folder);
    let text = summary.lead(whole.default_sample_type()) + &top.table(view.limit(), width, folder);
    match view.selection.wants_mine() {
        true => text,
        false => text + &summary.ownership(),
    }
}
