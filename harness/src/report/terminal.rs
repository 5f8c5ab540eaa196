//! The closing text of a command: plain, so that it reads the same in a CI log.

use comfy_table::{CellAlignment, ContentArrangement, Table, presets};

use super::{
    page::{Page, notes::Note},
    text::{printable, shorten},
};

const WIDTH: u16 = 120;

/// More variants than this go on in another table.
const COLUMNS: usize = 4;
const NOTES: usize = 10;

pub fn render(page: &Page) -> String {
    let sections = [
        prose([&page.finding]),
        figures(page),
        prose(&page.growth),
        verdicts(page),
        checks(page),
        breakdowns(page),
        notes("Trials left out", &page.left_out, 40),
        notes("Findings", &page.findings, 5),
        notes("Warnings", &page.warnings, 5),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n\n") + "\n"
}

fn prose(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    lines.into_iter().map(|line| printable(line.as_ref())).collect::<Vec<_>>().join("\n")
}

/// Lays out rows, with the columns in `right` aligned to the right.
pub fn columns(rows: impl IntoIterator<Item = Vec<String>>, right: std::ops::Range<usize>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic).set_width(WIDTH);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()));
    for (at, column) in table.column_iter_mut().enumerate() {
        column.set_padding((2, 0));
        if right.contains(&at) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

fn figures(page: &Page) -> String {
    let rows = &page.key_figures.rows;
    if rows.iter().flat_map(|row| &row.cells).all(|cell| cell.text == super::text::ABSENT) {
        return String::new();
    }
    let with_change = page.variants.len() == 2 && page.verdicts.is_empty();
    let tables = page.variants.chunks(COLUMNS).enumerate().map(|(chunk, variants)| {
        let mut header = vec![String::new()];
        header.extend(variants.iter().map(|variant| shorten(&variant.heading, 80 / variants.len())));
        let body = rows.iter().map(|row| {
            let mut line = vec![row.heading()];
            line.extend(row.cells.iter().skip(chunk * COLUMNS).take(COLUMNS).map(|cell| cell.text.clone()));
            line.extend(row.cells.last().and_then(|cell| cell.change.clone()).filter(|_| with_change));
            line
        });
        columns(std::iter::once(header).chain(body), 1..usize::MAX)
    });
    let footnotes = page.key_figures.footnotes.iter().flat_map(|note| ["\n  ", note]);
    tables.collect::<Vec<_>>().join("\n\n") + &footnotes.collect::<String>()
}

fn verdicts(page: &Page) -> String {
    let mut sections = Vec::new();
    for pair in page.verdicts.chunk_by(|a, b| a.pair == b.pair) {
        let rows = pair.iter().map(|row| {
            let advice = row.advice.clone().unwrap_or_default();
            vec![
                row.verdict.text.to_owned(),
                row.metric.clone(),
                row.change.clone(),
                format!("[{}]", row.interval),
                advice,
            ]
        });
        sections.push(format!("Verdicts on {}\n{}", printable(&pair[0].pair), columns(rows, 2..3)));
    }
    if sections.is_empty() { String::new() } else { format!("{}\n  {}", sections.join("\n\n"), page.method) }
}

fn checks(page: &Page) -> String {
    let rows = page.claims.iter().map(|it| vec![it.outcome.text.to_owned(), it.rule.clone(), it.measured.join("; ")]);
    if page.claims.is_empty() { String::new() } else { format!("Checks\n{}", columns(rows, 0..0)) }
}

fn breakdowns(page: &Page) -> String {
    let tables = page.breakdowns().filter(|_| page.variants.len() <= COLUMNS).map(|breakdown| {
        let rows =
            breakdown.brief(page.variants.iter().map(|variant| shorten(&variant.heading, 48 / page.variants.len())));
        format!("{}\n{}", printable(&breakdown.title), columns(rows, breakdown.headings.len()..usize::MAX))
    });
    tables.collect::<Vec<_>>().join("\n\n")
}

fn notes(heading: &str, notes: &[Note], most_details: usize) -> String {
    let mut lines = Vec::new();
    for note in notes.iter().take(NOTES) {
        lines.push(format!("  {}", note.text));
        lines.extend(note.abridged(most_details).map(|detail| format!("      {detail}")));
    }
    lines.extend((notes.len() > NOTES).then(|| format!("  and {} more in report.html", notes.len() - NOTES)));
    if lines.is_empty() { String::new() } else { format!("{heading}\n{}", prose(lines)) }
}
