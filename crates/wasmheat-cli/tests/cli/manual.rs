//! The manual against the command. `.ci/manual` runs its commands.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::{Sandbox, in_repository};

/// Those of other tools that the pages name outside a block of code.
const FOREIGN_OPTIONS: [&str; 14] = [
    "--keep-debug",
    "--cpu-prof",
    "--cpu-prof-name",
    "--include-ignored",
    "--sourceMap",
    "--profiling-funcs",
    "--branch-coverage",
    "--no-gc-sections",
    "--cap-add",
    "--debug",
    "--no-wasm-opt",
    "--seconds",
    "--only",
    "--permission",
];

fn pages() -> Vec<(PathBuf, String)> {
    let mut paths = Vec::from_iter(
        ["README.md", "ARCHITECTURE.md", "docs"].map(|it| PathBuf::from(in_repository(it))),
    );
    let mut pages = Vec::new();
    while let Some(path) = paths.pop() {
        match std::fs::read_dir(&path) {
            Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) if path.extension().unwrap() != "md" => {}
            Err(_) => pages.push((path.clone(), std::fs::read_to_string(path).unwrap())),
        }
    }
    pages
}

/// Each line with the language of its block of code, if it is in one.
fn lines(page: &str) -> impl Iterator<Item = (Option<&str>, &str)> {
    let mut block = None;
    page.lines()
        .filter_map(move |line| match line.strip_prefix("```") {
            Some(language) => {
                block = block.xor(Some(language));
                None
            }
            None => Some((block, line)),
        })
}

fn options(text: &str) -> BTreeSet<String> {
    let text = Regex::new(r"`(\w+=\w+ )?cargo [^`]*`|    cargo .*")
        .unwrap()
        .replace_all(text, "");
    let pattern = Regex::new(r"[^-\w](--[a-z][-a-zA-Z]+)").unwrap();
    pattern
        .captures_iter(&text)
        .map(|found| found[1].to_owned())
        .collect()
}

fn help(command: &[&str]) -> String {
    let text = Sandbox::new()
        .succeed(&[command, &["--help"]].concat())
        .stdout;
    let listed = text
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let others = names
        .filter(|name| !["", "help"].contains(name))
        .map(|name| help(&[command, &[name]].concat()));
    String::from_iter(others) + &text
}

#[test]
fn the_pages_name_every_option_and_no_other() {
    let pages = pages();
    let all = pages.iter().flat_map(|(_, page)| lines(page));
    let prose = all.filter(|(block, _)| matches!(block, None | Some("text")));
    let named = options(&String::from_iter(prose.flat_map(|(_, line)| [line, "\n"])));
    let existing = options(&help(&[]));
    assert!(existing.contains("--min-ratio"));
    let unnamed = Vec::from_iter(existing.difference(&named));
    let unknown = Vec::from_iter(
        named
            .difference(&existing)
            .filter(|it| !FOREIGN_OPTIONS.contains(&it.as_str())),
    );
    assert!(
        unnamed.is_empty() && unknown.is_empty(),
        "unnamed: {unnamed:?}, unknown: {unknown:?}"
    );
}

#[test]
fn every_command_is_in_a_block_that_is_run() {
    for (path, page) in pages() {
        for (block, line) in lines(&page) {
            let is_synopsis = block == Some("text") && line.contains(char::is_uppercase);
            let is_command = line.trim_start().starts_with("wasmheat ")
                && (block.is_some() || line.starts_with("    "));
            assert!(
                !is_command || is_synopsis || block == Some("sh"),
                "{path:?}: {line}"
            );
        }
    }
}

#[test]
fn every_link_leads_somewhere() {
    let anchors = |path: &Path| {
        let page = std::fs::read_to_string(path).unwrap();
        let headings =
            lines(&page).filter(|(block, line)| block.is_none() && line.starts_with('#'));
        Vec::from_iter(headings.map(|(_, line)| {
            let title = line
                .trim_start_matches(['#', ' '])
                .to_lowercase()
                .replace(' ', "-");
            title.replace(
                |at: char| !at.is_alphanumeric() && at != '-' && at != '_',
                "",
            )
        }))
    };
    let link = Regex::new(r"\]\(([^)#:]*)(?:#([^)]*))?\)").unwrap();
    for (path, page) in pages() {
        for found in link.captures_iter(&page) {
            let target = if found[1].is_empty() {
                path.clone()
            } else {
                path.with_file_name(&found[1])
            };
            let has_anchor =
                |anchor: regex::Match<'_>| anchors(&target).iter().any(|it| it == anchor.as_str());
            assert!(
                target.exists() && found.get(2).is_none_or(has_anchor),
                "{path:?}: {}",
                &found[0]
            );
        }
    }
}
