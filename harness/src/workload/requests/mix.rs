//! Draws each turn's request from a mix. The draw depends on the seed and the turn alone, whoever sends it.

use std::cell::RefCell;

use anyhow::Result;
use rand::{
    SeedableRng,
    distr::{Distribution, weighted::WeightedIndex},
    rngs::ChaCha8Rng,
};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::entry::{Aimed, Encoding, Sender};
use crate::{
    api::{
        call::Identity,
        client::{Client, Compression},
        created::Created,
        failure::Failure,
    },
    load::tally::Tally,
};

#[derive(Clone, Serialize, Deserialize)]
pub struct Recipe {
    pub entries: Vec<Aimed>,
    pub encoding: Encoding,
    pub compression: Compression,
    pub seed: u64,
}

pub struct Mix {
    senders: Vec<Sender>,
    /// One for each entry, unless there is only one, whose tally is the workload's.
    pub tallies: RefCell<Vec<Tally>>,
    draws: RefCell<Draws>,
}

struct Draws {
    weights: WeightedIndex<u64>,
    random: ChaCha8Rng,
    next_turn: u64,
    /// How often each entry has been drawn.
    counts: Vec<u64>,
}

impl Draws {
    /// The turn's entry, and how many of that entry's came before. Turns that are skipped are other workers'.
    fn draw(&mut self, turn: u64) -> (usize, u64) {
        loop {
            let entry = self.weights.sample(&mut self.random);
            self.counts[entry] += 1;
            self.next_turn += 1;
            if self.next_turn > turn {
                return (entry, self.counts[entry] - 1);
            }
        }
    }
}

impl Mix {
    pub fn new(Recipe { entries, encoding, seed, .. }: Recipe) -> Result<Self> {
        let weights = WeightedIndex::new(entries.iter().map(|aimed| u64::from(aimed.entry.weight)))?;
        let draws =
            Draws { weights, random: ChaCha8Rng::seed_from_u64(!seed), next_turn: 0, counts: vec![0; entries.len()] };
        let tallies = vec![Tally::default(); if entries.len() > 1 { entries.len() } else { 0 }];
        let senders = entries.into_iter().map(|aimed| aimed.sender(encoding)).collect::<Result<_>>()?;
        Ok(Self { senders, tallies: tallies.into(), draws: draws.into() })
    }

    /// Turns must come in order.
    pub fn send<'a>(
        &'a self,
        turn: u64,
        since: Instant,
        client: &'a Client,
        record: Option<&'a Created>,
        identity: Option<&'a Identity>,
    ) -> impl Future<Output = Result<(), Failure>> + 'a {
        let (entry, index) = self.draws.borrow_mut().draw(turn);
        async move {
            let outcome = self.senders[entry].send(index, client, record, identity).await;
            if let Some(tally) = self.tallies.borrow_mut().get_mut(entry) {
                tally.answered(since, Instant::now(), outcome.clone());
            }
            outcome
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::seeded_cases(50))]
        #[test]
        fn workers_together_draw_what_one_sender_would(seed: u64, workers in 1..9_usize, weights: [std::num::NonZeroU8; 3]) {
            let draws = || {
                let weights = WeightedIndex::new(weights.map(|weight| u64::from(weight.get()))).unwrap();
                Draws { weights, random: ChaCha8Rng::seed_from_u64(seed), next_turn: 0, counts: vec![0; 3] }
            };
            let (mut alone, mut shares): (_, Vec<_>) = (draws(), std::iter::repeat_with(draws).take(workers).collect());
            for (turn, worker) in (0..200).zip((0..workers).cycle()) {
                assert_eq!(shares[worker].draw(turn), alone.draw(turn));
            }
        }
    }
}
