//! Gets hold of a cluster for some trials, and lets go of it on every way out.

use std::rc::Rc;

use anyhow::{Result, anyhow};

use super::{
    Session,
    attached::{Attached, Surveyed},
};
use crate::{
    cluster::provider::{Made, Order, kind},
    collect::survey::Survey,
    results::record::Status,
    scenario::{controller::Program, plan::Variant},
};

const LOG: &str = "provider.log";

impl Session<'_> {
    /// The Lease stays for as long as anything else does, so that `cleanup` finds it.
    pub(super) async fn on_named(&self, surveyed: Surveyed) -> Result<Status> {
        let Some(attached) = self.signals.second.run_until_cancelled(Attached::new(surveyed, &self.id)).await else {
            return Ok(Status::Interrupted);
        };
        let attached = match attached {
            Ok(attached) => Rc::new(attached),
            Err(error) => return self.fail(&error),
        };
        let outcome = self.rounds_on(Some(&attached)).await;
        if !self.options.keep && !self.left_objects.get() {
            let removed =
                self.signals.second.run_until_cancelled(attached.lease.sign.remove(&attached.cluster.client)).await;
            removed.transpose().map_or_else(|error| self.fail(&error).map(drop), |_| Ok(()))?;
        }
        outcome
    }

    /// Makes a cluster, runs `trials` on it, and deletes it. `variant` is given for kind, which makes one for each trial.
    pub(super) async fn on_new(
        &self,
        order: &Order,
        variant: Option<&Variant>,
        trials: impl AsyncFnOnce(&Rc<Attached>) -> Result<Status>,
    ) -> Result<Status> {
        let mut order = order.named(&self.id, format!("pb-{}", self.id));
        if let Some(plane) = variant.and_then(|variant| variant.plane.as_ref()) {
            order.name = format!("{}-{}", order.name, self.recorder.read(|run, _| run.trials.len()) + 1);
            order.version = kind::node_image(plane)?;
        }
        let made = Rc::new(Made::record(order, &self.dir.join(LOG))?);
        self.progress.say(&format!("creating the {}", made.order));
        let outcome = match self.signals.first.run_until_cancelled(Box::pin(self.create(&made, variant))).await {
            Some(Ok(attached)) => trials(&Rc::new(attached)).await,
            Some(Err(error)) => self.fail(&error),
            None => Ok(Status::Interrupted),
        };
        if self.options.keep {
            self.progress.say_last(&made.order.farewell());
            return outcome;
        }
        self.progress.say(&format!("deleting the {}; a second Ctrl-C leaves it", made.order));
        let deleted = self.signals.second.run_until_cancelled(made.delete()).await;
        let Err(error) = deleted.unwrap_or_else(|| Err(anyhow!("it was interrupted"))) else { return outcome };
        self.progress.say_last(&made.order.farewell());
        let failed = self.fail(&error.context(format!("the {} was not deleted", made.order)));
        outcome.and(failed)
    }

    async fn create(&self, made: &Rc<Made>, variant: Option<&Variant>) -> Result<Attached> {
        let kind = variant.and_then(|variant| Some((variant.plane.as_ref()?, &variant.scenario)));
        let cluster = match kind {
            Some((plane, scenario)) => {
                let programs = scenario.controllers.values().map(|controller| &controller.planned.program);
                let images = programs.filter_map(|it| if let Program::Image(image) = it { Some(image) } else { None });
                let images = images.chain(self.options.workers.iter().map(|(_, image)| image));
                kind::create(made, plane, &images.map(String::as_str).collect::<Vec<_>>()).await?
            }
            None => made.create().await?,
        };
        let survey = Survey::take(&cluster, &self.plan.scenario.observe, self.options.prometheus.as_ref()).await?;
        survey.lines.iter().for_each(|line| self.progress.say(line));
        let attached = Attached::new(Surveyed { cluster, survey, borrowed: None }, &self.id).await?;
        Ok(match kind {
            Some((plane, _)) => Attached { components: kind::records(plane)?, is_disposable: true, ..attached },
            None => Attached { pool: Some(made.clone()), ..attached },
        })
    }

    /// For what goes wrong outside any trial.
    fn fail(&self, error: &anyhow::Error) -> Result<Status> {
        let kept = self.recorder.update_run(|run| run.warnings.push(format!("{error:#}")));
        kept.map(|()| Status::Failed).map_err(|unwritten| anyhow!("{error:#}\n{unwritten:#}"))
    }
}
