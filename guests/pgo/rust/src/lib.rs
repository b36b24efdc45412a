//! The arguments of the Rust guests: files to read, and last a number of rounds.

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// The text of the file that the argument at `position` names.
pub fn file(position: usize) -> Outcome<String> {
    let path = std::env::args().nth(position).ok_or("too few arguments")?;
    Ok(std::fs::read_to_string(path)?)
}

pub fn rounds() -> Outcome<usize> {
    Ok(std::env::args().next_back().unwrap_or_default().parse()?)
}
