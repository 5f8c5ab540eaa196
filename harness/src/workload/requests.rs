//! A weighted mix of GETs, LISTs and creates. Only the answers are timed, so this is the cheapest load.

mod entry;

use std::{cell::RefCell, num::NonZeroU32};

use anyhow::{Result, ensure};
use rand::{
    SeedableRng,
    distr::{Distribution, weighted::WeightedIndex},
    rngs::ChaCha8Rng,
};

use self::entry::{Encoding, Entry};
use super::{Generator, Job, objects::one, outline::Outline, site::in_turn, stage::Stage};
use crate::{load::tally::Tally, measure::figures::Figure};

paced! {
    /// Sends requests and times their answers. With no `count` or `duration`, it lasts as long as its phase.
    pub struct Requests {
        name: String,
        /// Each request is one of these, drawn by weight with the run's seed.
        mix: Vec<Entry>,
        /// Of the answers.
        #[serde(default)]
        encoding: Encoding,
        /// How many users the requests go round.
        #[serde(default = "one")]
        identities: NonZeroU32,
    }
}

impl Generator for Requests {
    fn plan(&mut self, outline: &mut Outline) -> Result<String> {
        let pace = self.pace();
        outline.name(&self.name)?;
        if pace.is_endless() { pace.validate() } else { outline.pace(&pace) }?;
        ensure!(self.mix.iter().any(|entry| entry.weight > 0), "`mix` needs an entry with a weight above 0");
        let mut kinds = Vec::new();
        for (position, entry) in self.mix.iter_mut().enumerate() {
            let within = outline.place.at("mix").at(position);
            kinds.push(entry.plan(outline, &within, pace.turns()).map_err(|error| within.locate(error))?);
        }
        Ok(format!("{}: {}", self.name, pace.describe(&format!("requests ({})", kinds.join(", ")))))
    }

    async fn prepare<'a>(&'a self, stage: &'a Stage) -> Result<Job<'a>> {
        let site = &stage.site;
        let mut senders = Vec::new();
        for (position, entry) in self.mix.iter().enumerate() {
            // Objects take their names from it, and the same workload may run in several phases.
            let workload = format!("{}-{}-{position}", self.name, stage.number);
            senders.push((entry.prepare(site, &workload, self.encoding).await?, RefCell::<Tally>::default()));
        }
        let identities = site.identities(self.identities.get().into()).await?;
        let client = site.load.apart().warmed().await?;
        let weights = WeightedIndex::new(self.mix.iter().map(|entry| u64::from(entry.weight)))?;
        let mut random = ChaCha8Rng::seed_from_u64(!site.seed_for(&self.name));
        let run = async move {
            let (senders, client, identities) = (&senders, &client, &identities);
            let send = |turn, since| {
                let (sender, tally) = &senders[weights.sample(&mut random)];
                async move {
                    let outcome = sender.send(site, client, in_turn(identities, turn)).await;
                    if senders.len() > 1 {
                        tally.borrow_mut().answered(since, tokio::time::Instant::now(), outcome.clone());
                    }
                    outcome
                }
            };
            stage.drive_requests(&self.name, self.pace(), send).await;
            for (entry, (_, tally)) in self.mix.iter().zip(senders).filter(|_| senders.len() > 1) {
                let (name, tally) = (format!("{}_{}", self.name, entry.label()), tally.borrow());
                let mut figures = stage.figures.borrow_mut();
                figures.add(&format!("{name}_ok"), Figure::count(tally.ok).higher_is_better());
                figures.add_latencies(&format!("{name}_latency"), &tally.latency, false);
            }
            Ok(())
        };
        Ok(Job { accompanies: self.pace().is_endless(), ..Job::new(run) })
    }
}
