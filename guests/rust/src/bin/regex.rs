use guests::Words;
use regex::Regex;

fn main() -> Result<(), regex::Error> {
    let text = Words::default().sentence(2000);
    let patterns = [
        Regex::new(r"([a-z]+)@([a-z]+)\.org")?,
        Regex::new(r"([0-9]{4})-([0-9]{2})-([0-9]{2})")?,
        Regex::new(r"(?i)(stack|frame) +[a-z]+ed")?,
    ];
    let mut total = 0;
    for _ in 0..guests::size() {
        for pattern in &patterns {
            total += pattern.replace_all(&text, "<$1>").len();
        }
    }
    println!("{total}");
    Ok(())
}
