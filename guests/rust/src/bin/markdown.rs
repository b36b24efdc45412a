use guests::Words;
use pulldown_cmark::{Options, Parser, html};

fn main() {
    let mut words = Words::default();
    let section = |_| {
        let [title, lead, item, cell] = [3, 30, 5, 2].map(|length| words.sentence(length));
        format!(
            "## {title}\n\n{lead} *{item}* and [`{cell}`](#top).\n\n- {item}\n- **{cell}**\n\n\
             | a | b |\n|---|---|\n| {cell} | {title} |\n\n"
        )
    };
    let text: String = (0..60).map(section).collect();
    let mut total = 0;
    for _ in 0..guests::size() {
        let mut page = String::new();
        html::push_html(&mut page, Parser::new_ext(&text, Options::ENABLE_TABLES));
        total += page.len();
    }
    println!("{total}");
}
