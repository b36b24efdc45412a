//! Everything that can be done with a profile, and what must hold afterwards.

use wasmheat_profile::{Format, Function, Profile, printable};
use wasmheat_report::{
    Diff, Finder, Grouping, Language, Listings, Order, Style, Top, Tree, write_html,
    write_html_diff,
};

use crate::reached;

/// Reads `bytes`, and puts a profile that they hold through everything.
pub fn read(bytes: &[u8]) {
    if let Ok(profile) = Profile::from_bytes(bytes) {
        assert!(sums_fit(&profile), "a sum has been cut");
        exercise(&profile);
    }
}

pub fn exercise(profile: &Profile) {
    if profile.samples().len() > 0 {
        reached("a profile with samples");
    }
    let mut focused = profile.clone();
    let is_chosen = |function: &Function| function.name.len().is_multiple_of(2);
    focused.focus(is_chosen);
    export(profile);
    report(profile, &focused);
    list(profile, &Finder::default());
    let (mut doubled, mut rest) = (profile.clone(), profile.clone());
    let is_merged = doubled.merge(profile).is_ok();
    rest.ignore(is_chosen);
    let change = profile.since(&focused);
    if !sums_fit(profile) {
        return;
    }

    let factor = if is_merged { 2 } else { 1 };
    for (column, total) in totals(profile).into_iter().enumerate() {
        assert_eq!(doubled.total(column), factor * total);
        assert_eq!(focused.total(column) + rest.total(column), total);
    }
    if let Ok(change) = change {
        assert_eq!(totals(&change), totals(&rest));
    }
    let column = profile.default_sample_type();
    let top = Top::new(profile, column, Grouping::Line);
    let own: i64 = top.rows.iter().map(|row| row.own).sum();
    assert_eq!(own, profile.total(column));

    let stored = Profile::from_bytes(&written(profile, Format::Pprof).unwrap()).unwrap();
    assert_eq!(totals(&stored), totals(profile));
    assert_eq!(stored.notes, profile.notes);
    let text = written(profile, Format::Collapsed).unwrap();
    // Millionths that are all whole are read as a count.
    if !text.is_empty() && profile.sample_types()[column].unit != "millionths" {
        let read = Profile::from_bytes(&text).unwrap();
        assert_eq!(read.total(0), profile.total(column));
    }
}

/// The listings in every language.
pub fn list(profile: &Profile, finder: &Finder) {
    let mut listings = Listings::new(profile, finder);
    let mut style = Style::new(profile.default_sample_type());
    let tables = [listings.opcodes(&style), listings.opcode_pairs(&style)];
    for table in tables.into_iter().flatten() {
        reached("totals by opcode");
        assert_is_text(&table.render(0.0));
    }
    style.languages = vec![Language::Source, Language::Wasm, Language::Machine];
    style.width = Some(60);
    assert_is_text(&listings.annotate(None, &style).unwrap().text);
}

fn export(profile: &Profile) {
    for format in [Format::Speedscope, Format::Firefox, Format::CpuProfile] {
        if let Some(json) = written(profile, format) {
            serde_json::from_slice::<serde_json::Value>(&json).unwrap();
        }
    }
    for format in [Format::Collapsed, Format::Callgrind] {
        if let Some(text) = written(profile, format) {
            assert_is_text(str::from_utf8(&text).unwrap());
        }
    }
    if let Some(svg) = written(profile, Format::Svg) {
        assert!(str::from_utf8(&svg).unwrap().matches("<script").count() <= 1);
    }
    // Pulley's format spells each sample out.
    if let Some(column) = profile.sample_type("samples")
        && !(10_000..1 << 28).contains(&profile.total(column))
        && let Some(data) = written(profile, Format::Pulley)
    {
        let read = Profile::from_bytes(&data).unwrap();
        assert_eq!(read.total(0), profile.total(column));
    }
}

fn report(profile: &Profile, base: &Profile) {
    let column = profile.default_sample_type();
    for grouping in [Grouping::Function, Grouping::Line] {
        let mut top = Top::new(profile, column, grouping);
        top.sort(Order::Total);
        let diff = Diff::new(base, profile, &profile.sample_types()[column], grouping).unwrap();
        assert_is_text(&top.render(3, Some(50), None));
        assert_is_text(&top.json(3));
        assert_is_text(&diff.render(3, None, None));
        assert_is_text(&diff.markdown(3, None));
    }
    let tree = Tree::new(profile, column);
    assert_is_text(&tree.render(5, Some(40)));
    assert_is_text(&tree.json(5));

    let (mut page, finder) = (Vec::new(), Finder::default());
    write_html(profile, &finder, &mut page).unwrap();
    write_html_diff(base, profile, &finder, &mut page).unwrap();
    let page = String::from_utf8(page).unwrap();
    for data in page.split("<script type=\"text/plain\"").skip(1) {
        let rest = data[data.find('<').unwrap()..].strip_prefix("</script>\n");
        assert!(rest.is_some_and(|it| it.is_empty() || it.starts_with("<script type=\"module\">")));
    }
}

fn written(profile: &Profile, format: Format) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    profile.write(format, &mut bytes).ok().map(|()| bytes)
}

fn totals(profile: &Profile) -> Vec<i64> {
    let columns = 0..profile.sample_types().len();
    columns.map(|column| profile.total(column)).collect()
}

fn sums_fit(profile: &Profile) -> bool {
    (0..profile.sample_types().len()).all(|column| {
        let sizes = profile
            .samples()
            .map(|at| i128::from(at.values[column]).abs());
        sizes.sum::<i128>() <= i64::MAX.into()
    })
}

fn assert_is_text(text: &str) {
    for line in text.split('\n') {
        assert_eq!(printable(line), line);
    }
}
