//! Where a metric's level shifted over a series of runs.

use std::ops::Range;

use super::statistics::median;

/// A new level must last this many runs; anything shorter is a bad night.
pub const RUNS_TO_CONFIRM: usize = 3;

/// A level is judged by its first runs, so that a slow creep does not carry it along.
const RUNS_THAT_SET_A_LEVEL: usize = 30;

/// How many standard deviations of the run-to-run noise a value must be from its level to have left it.
const DEVIATIONS: f64 = 2.5;

/// The median distance between two normal values, in standard deviations.
const MEDIAN_STEP: f64 = 0.954;

/// Consecutive runs that lie around one value.
#[derive(Clone, Debug, PartialEq)]
pub struct Level {
    pub runs: Range<usize>,
    pub value: f64,
}

/// Splits values into levels, each of which differs from the start of the one before by more than the tolerance.
pub fn levels(values: &[f64], tolerance: f64) -> Vec<Level> {
    let middle = |runs: Range<usize>| median(values[runs].iter().copied()).unwrap_or_default();
    let opening = |runs: Range<usize>| middle(runs.start..runs.end.min(runs.start + RUNS_THAT_SET_A_LEVEL));
    let noise = median(values.windows(2).map(|pair| (pair[1] - pair[0]).abs())).unwrap_or_default() / MEDIAN_STEP;
    let mut starts = vec![0];
    let mut start = 0;
    for (at, next) in values.windows(RUNS_TO_CONFIRM).enumerate() {
        if at < start + RUNS_TO_CONFIRM {
            continue;
        }
        let old = opening(start..at);
        let margin = (tolerance * old.abs()).max(DEVIATIONS * noise);
        if next.iter().all(|value| *value > old + margin) || next.iter().all(|value| *value < old - margin) {
            // Noise may have kept the new level's first runs inside the margin.
            let new = middle(at..at + RUNS_TO_CONFIRM);
            let earlier = values[start + 1..at].iter().rev();
            start = at - earlier.take_while(|value| (*value - new).abs() < (*value - old).abs()).count();
            starts.push(start);
        }
    }
    starts.push(values.len());

    let mut levels: Vec<Level> = Vec::new();
    for bounds in starts.windows(2).filter(|bounds| bounds[0] < bounds[1]) {
        let mut runs = bounds[0]..bounds[1];
        let value = middle(runs.clone());
        let is_near = |old: f64| (value - old).abs() <= tolerance * old.abs();
        if let Some(last) = levels.pop_if(|last| is_near(opening(last.runs.clone()))) {
            runs.start = last.runs.start;
        }
        levels.push(Level { value: middle(runs.clone()), runs });
    }
    levels
}
