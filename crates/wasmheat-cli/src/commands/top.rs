//! `wasmheat top`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueEnum};
use wasmheat_report::{Grouping, Order, Top, Tree};

use crate::input::selection::{Selection, print_notes};
use crate::input::sources::{self, Sources};
use crate::terminal;

#[derive(Args)]
pub struct Arguments {
    /// A pprof file, collapsed stacks, or Pulley's .data
    #[arg(default_value = crate::input::DEFAULT_PROFILE)]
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

    #[arg(long, value_name = "FILE", value_parser = sources::file, help = sources::MODULE_HELP)]
    module: Vec<PathBuf>,

    #[arg(long, value_name = "FILE", value_parser = sources::file, help = sources::SYMBOLS_HELP)]
    symbols: Option<PathBuf>,
}

/// What the commands that list rows have in common.
#[derive(Args)]
pub struct View {
    /// What makes a row
    #[arg(long, value_enum, default_value = "function")]
    by: By,

    /// How many rows to show; 0 shows all
    #[arg(short = 'n', long, default_value_t = 30, value_name = "ROWS")]
    limit: usize,

    #[command(flatten)]
    pub selection: Selection,
}

#[derive(Clone, Copy, ValueEnum)]
enum By {
    Function,
    Line,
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
            By::Function => Grouping::Function,
            By::Line => Grouping::Line,
        }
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
    let sources = Sources {
        module: arguments.module.clone(),
        symbols: arguments.symbols.clone(),
        ..Sources::default()
    };
    let profile = view.selection.open(&arguments.profile, &sources)?;
    let (sample_type, width) = (profile.default_sample_type(), terminal::stdout_width());
    terminal::print(&if arguments.tree {
        let tree = Tree::new(&profile, sample_type);
        match arguments.json {
            true => tree.json(view.limit()),
            false => tree.render(view.limit(), width),
        }
    } else {
        let mut top = Top::new(&profile, sample_type, view.grouping());
        if let Sort::Total = arguments.sort {
            top.sort(Order::Total);
        }
        match arguments.json {
            true => top.json(view.limit()),
            false => top.render(view.limit(), width, std::env::current_dir().ok().as_deref()),
        }
    })?;
    print_notes(&profile);
    Ok(ExitCode::SUCCESS)
}
