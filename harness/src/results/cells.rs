//! CSV that is safe to open in a spreadsheet, and safe to read after a crash.

use std::{
    borrow::Cow,
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use csv::StringRecord;

/// Leading apostrophes are skipped, so that text which already looks guarded is guarded again and reads back as it was.
fn looks_like_formula(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(['=', '+', '-', '@'])
}

/// Puts an apostrophe before text that a spreadsheet would evaluate.
pub fn guard(text: &str) -> Cow<'_, str> {
    if looks_like_formula(text) { format!("'{text}").into() } else { text.into() }
}

/// The inverse of [`guard`].
pub fn unguard(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| looks_like_formula(text)).unwrap_or(cell)
}

/// Visits each record under the header, except a last one that was cut short.
pub fn read(path: &Path, header: &[&str], mut visit: impl FnMut(&StringRecord) -> Result<()>) -> Result<()> {
    let mut file = File::open(path)?;
    // A run that is still going appends meanwhile.
    let length = file.metadata()?.len();
    ensure!(length > 0, "it is empty");
    let mut last_byte = [0];
    file.seek(SeekFrom::Start(length - 1))?;
    file.read_exact(&mut last_byte)?;
    file.rewind()?;

    let mut reader = csv::ReaderBuilder::new().flexible(true).from_reader(file.take(length));
    ensure!(reader.headers()? == header, "its first line is not `{}`", header.join(","));
    let mut record = StringRecord::new();
    loop {
        let line = reader.position().line();
        let found = reader.read_record(&mut record);
        let complete = record.len() == header.len();
        let cut = reader.position().byte() == length && (last_byte != *b"\n" || !complete);
        if cut || !found? {
            return Ok(());
        }
        ensure!(complete, "line {line} has {} cells instead of {}", record.len(), header.len());
        visit(&record).with_context(|| format!("line {line}"))?;
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn only_formulas_are_changed() {
        for text in ["before", "qps=20", "'tis", "a-b", "", "1.32.3"] {
            assert_eq!(guard(text), text);
        }
        for text in ["=1+1", "+1", "-x", "@SUM(A1)", "\tx", " =1", "'=1"] {
            assert_eq!(guard(text), format!("'{text}"));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn any_text_reads_back(text in "['=+@ \t\na-]{0,5}") {
            let cell = guard(&text);
            prop_assert_eq!(unguard(&cell), &text);
        }
    }
}
