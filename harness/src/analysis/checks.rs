//! Whether a scenario's checks hold. An `at-least` value is a range with no top, and is judged as one.

use super::figures::{Figure, Figures, Key};
use crate::{
    results::record::{LOCAL, Run, Variant},
    scenario::claims::Check,
};

/// Ordered so that a check's outcome is the greatest among its variants'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// It names a variant that did not run, or is for a local control plane.
    Skipped,
    Holds,
    NoAnswer,
    Failed,
}

pub struct Checked<'a> {
    pub check: &'a Check,
    pub outcome: Outcome,
    pub cases: Vec<Case<'a>>,
}

/// A check as it applies to one variant.
pub struct Case<'a> {
    pub variant: &'a str,
    pub outcome: Outcome,
    pub evidence: Evidence,
}

pub enum Evidence {
    NoValidTrial,
    Absent,
    Value(Figure),
    /// The variant's median, and that of the variant which it is relative to.
    Ratio(Figure, Figure),
}

pub(super) fn evaluate<'a>(run: &'a Run, figures: &Figures<'a>) -> Vec<Checked<'a>> {
    let checked = |check: &'a Check| {
        let cases: Vec<_> = run.variants.iter().filter_map(|variant| case(check, variant, figures)).collect();
        Checked { check, outcome: cases.iter().map(|case| case.outcome).max().unwrap_or(Outcome::Skipped), cases }
    };
    run.scenario.checks.iter().map(checked).collect()
}

fn case<'a>(check: &'a Check, variant: &'a Variant, figures: &Figures<'a>) -> Option<Case<'a>> {
    let is_elsewhere = check.local_only && figures.run.cluster != LOCAL;
    if is_elsewhere || check.variant.as_ref().is_some_and(|name| name != variant.family()) {
        return None;
    }
    let (outcome, evidence) = match &check.relative_to {
        None => in_every_trial(check, &variant.name, figures),
        Some(name) if name == variant.family() => return None,
        Some(name) => {
            let mut variants = figures.run.variants.iter();
            let other = variants.find(|it| it.family() == name && it.swept_value() == variant.swept_value())?;
            between(check, [&variant.name, &other.name], figures)
        }
    };
    Some(Case { variant: &variant.name, outcome, evidence })
}

fn in_every_trial<'a>(check: &'a Check, variant: &'a str, figures: &Figures<'a>) -> (Outcome, Evidence) {
    let rows = figures.counted(variant, Key::of(check));
    let trials = rows.iter().filter_map(|row| Figure::of(&[row]));
    let outcome = trials.map(|trial| judge(check, trial.value, trial.ceiling())).max();
    match outcome.zip(Figure::of(rows)) {
        _ if figures.trials(variant) == 0 => (Outcome::NoAnswer, Evidence::NoValidTrial),
        Some((outcome, figure)) if outcome == Outcome::Failed || rows.len() >= figures.trials(variant) => {
            (outcome, Evidence::Value(figure))
        }
        _ => (Outcome::NoAnswer, Evidence::Absent),
    }
}

fn between<'a>(check: &'a Check, variants: [&'a str; 2], figures: &Figures<'a>) -> (Outcome, Evidence) {
    let [Some(ours), Some(theirs)] = variants.map(|variant| figures.median(variant, Key::of(check))) else {
        let ran = variants.iter().all(|variant| figures.trials(variant) > 0);
        return (Outcome::NoAnswer, if ran { Evidence::Absent } else { Evidence::NoValidTrial });
    };
    let outcome = if theirs.value < 0.0 {
        Outcome::NoAnswer
    } else {
        judge(check, ratio(ours.value, theirs.ceiling()), ratio(ours.ceiling(), theirs.value))
    };
    (outcome, Evidence::Ratio(ours, theirs))
}

/// Two zeros are equal, so their ratio is 1; anything more is infinitely many times zero.
pub fn ratio(value: f64, baseline: f64) -> f64 {
    if value == 0.0 && baseline == 0.0 { 1.0 } else { value / baseline }
}

/// Judges a value that is known to lie between `low` and `high`.
fn judge(check: &Check, low: f64, high: f64) -> Outcome {
    // `7%` is stored as 0.07000000000000001, which a measured 0.07 must still meet.
    let slack = |bound: f64| bound.abs() * 1e-12;
    let min = check.min.map_or(f64::NEG_INFINITY, |min| min.value - slack(min.value));
    let max = check.max.map_or(f64::INFINITY, |max| max.value + slack(max.value));
    if high < min || low > max {
        Outcome::Failed
    } else if low >= min && high <= max {
        Outcome::Holds
    } else {
        Outcome::NoAnswer
    }
}
