//! A trial's phases: prepare the workloads, run them under the collectors, and store what each phase measured.

pub(super) mod guards;

use std::{cell::OnceCell, convert::Infallible, rc::Rc, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::future::join;
use indexmap::IndexMap;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use self::guards::Guards;
use super::{
    collectors::Collectors,
    lockstep::{Point, Stage},
    old_etcd,
    target::Target,
    tasks::Tasks,
    trial::Trial,
    wake::when_woken,
    workers::WorkerSet,
};
use crate::{
    analysis::checks,
    collect::scrape::Mismatch,
    engine::{causes, lifecycle::Stuck, phase_context::PhaseContext, trial_context::TrialContext},
    model::{
        checks::ALL_PHASES,
        derived::ValuesByPhase,
        notes::{Notes, Shortfall},
        record,
        rows::Qualifier,
        units::Span,
        values::{MetricValue, MetricValues},
    },
    scenario::spec::{Phase, Scenario},
    workloads::Prepared,
};

const SAMPLE_EVERY: Duration = Duration::from_millis(250);
const PREPARE_TIMEOUT: Duration = Duration::from_mins(10);
/// How long a stopped trial waits for its last scrape.
const LAST_SCRAPE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Phases<'a> {
    trial: &'a Trial<'a>,
    scenario: &'a Scenario,
    trial_context: &'a Rc<TrialContext>,
    workers: Option<&'a WorkerSet>,
    collectors: &'a Collectors,
    guards: &'a Guards<'a>,
    /// The token that is cancelled by a signal, a guard or a component's death.
    halt: &'a CancellationToken,
    /// When the first phase began.
    origin: Option<Instant>,
    measured: MetricValues,
    earlier: ValuesByPhase,
    /// Work that was not done, and that the scenario does not expect.
    failures: Vec<String>,
}

impl<'a> Phases<'a> {
    pub fn new(
        trial: &'a Trial<'a>,
        trial_context: &'a Rc<TrialContext>,
        workers: Option<&'a WorkerSet>,
        collectors: &'a Collectors,
        guards: &'a Guards<'a>,
        halt: &'a CancellationToken,
    ) -> Self {
        let scenario = &trial.variant.scenario;
        let measured = MetricValues::default();
        let earlier = ValuesByPhase::new();
        Self {
            trial,
            scenario,
            trial_context,
            workers,
            collectors,
            guards,
            halt,
            origin: None,
            measured,
            earlier,
            failures: Vec::new(),
        }
    }

    pub async fn run(mut self) -> Result<()> {
        let guards = self.guards;
        let collectors = self.collectors;
        let (outcome, whole) = tokio::select! {
            biased;
            Err(error) = when_woken(guards.monitor(&collectors.series)) => return Err(error),
            ended = self.run_phases() => ended,
        };
        self.add_limits(whole);
        self.note_mismatches().await?;
        let all = self.derive(&[ALL_PHASES], &self.measured);
        self.trial.recorder.summary(ALL_PHASES, &all, &self.trial.variant.catalogue)?;
        self.failures.extend(guards.overrule(outcome).err().map(|error| format!("{error:#}")));
        ensure!(self.failures.is_empty(), "{}", self.failures.join("\n"));
        Ok(())
    }

    /// Runs the phases, and also returns how many ran before anything went wrong.
    async fn run_phases(&mut self) -> (Result<()>, usize) {
        let mut whole = 0;
        for (number, phase) in self.scenario.phases.iter().enumerate() {
            let outcome = self.run_phase(number, phase).await.with_context(|| format!("in phase {}", phase.name));
            // After incomplete set-up or growth, later phases would measure something other than what was asked for.
            let is_built_on = !phase.measure || phase.step.is_some();
            if outcome.is_err() || self.halt.is_cancelled() || (is_built_on && !self.failures.is_empty()) {
                return (outcome, whole);
            }
            whole += 1;
        }
        (Ok(()), whole)
    }

    /// A metric that can match nothing is no answer if it is misspelt, or if a check or the comparison rests on it.
    async fn note_mismatches(&self) -> Result<()> {
        let mismatches = self.halt.run_until_cancelled(self.collectors.mismatches(self.scenario)).await;
        let decisive = self.scenario.decisive_metrics();
        self.trial.recorder.update(|trial| {
            for (name, Mismatch { sentence, is_mistake }) in mismatches.unwrap_or_default() {
                trial.warnings.push(format!("`{name}` is absent: {sentence}"));
                let is_misspelt = is_mistake && self.scenario.metrics.contains_key(&name);
                trial.unmatched.extend((is_misspelt || decisive.contains(name.as_str())).then_some(name));
            }
        })
    }

    /// Whether a guard tripped, and the size of the last step before any failed a check or did not run to its end.
    fn add_limits(&mut self, whole: usize) {
        if self.guards.are_on() {
            self.measured
                .add("guard_tripped", MetricValue::count(self.guards.finding().is_some().into()).of_samples(1));
        }
        let sizes = |phases: &'a [Phase]| phases.iter().filter_map(|phase| Some(phase.step?.reached));
        if sizes(&self.scenario.phases).next().is_some() {
            let (done, rest) = self.scenario.phases.split_at(whole);
            let unfinished = sizes(rest).next();
            let failed = self.trial.recorder.read(checks::first_unhealthy_step);
            let unfinished = unfinished.into_iter().chain(failed).min();
            let healthy = sizes(done).rfind(|size| unfinished.is_none_or(|limit| *size < limit)).unwrap_or_default();
            let value = MetricValue::count(healthy).of_samples(1);
            self.measured.add("steps_healthy", value.qualified(unfinished.is_none().then_some(Qualifier::AtLeast)));
        }
    }

    async fn run_phase(&mut self, number: usize, phase: &Phase) -> Result<()> {
        let phase_context = Rc::new(PhaseContext::new(
            self.trial_context.clone(),
            number,
            &phase.name,
            phase.measure,
            self.halt.child_token(),
        ));
        let lockstep = &self.trial.lockstep;
        self.halt.run_until_cancelled(lockstep.meet(Point::Phase(number, Stage::Due))).await;
        lockstep.confine(|| self.collectors.process_ids());
        let tasks = OnceCell::new();
        let prepare = async {
            let mut jobs = Vec::new();
            let mut set_up = Tasks::new(self.workers);
            for (workload, is_split) in phase.workloads.iter().zip(&phase.split) {
                match workload.set_up(&phase_context).await? {
                    Prepared::Whole(job) => jobs.push(job),
                    Prepared::Task(task) => set_up.add(task, *is_split),
                }
            }
            let tasks = tasks.get_or_init(|| set_up);
            jobs.extend(tasks.prepare(&phase_context).await?);
            let origin = *self.origin.get_or_insert_with(Instant::now);
            let ready = lockstep.meet(Point::Phase(number, Stage::Prepared));
            anyhow::Ok((jobs, tasks, origin, self.collectors.begin_phase(&phase_context, ready).await))
        };
        let Some(prepared) = self.halt.run_until_cancelled(tokio::time::timeout(PREPARE_TIMEOUT, prepare)).await else {
            return Ok(());
        };
        let (jobs, tasks, origin, start) = prepared.context("its workloads could not be prepared in time")??;
        self.guards.enter(&phase_context, origin);
        let name = phase.name.clone();
        let measured = phase.measure;
        let step = phase.step.map(|step| step.reached);
        let entry =
            record::Phase { name, measured, step, start_s: (start - origin).as_secs_f64(), ..record::Phase::default() };
        self.trial.recorder.update(|trial| trial.phases.push(entry))?;

        let deadline = start + phase.timeout.unwrap_or_default().0;
        let time_out = async {
            tokio::time::sleep_until(deadline).await;
            if step.is_some() && self.guards.expect_a_stop() {
                self.guards.trip("the step did not finish before its timeout");
            }
            phase_context.stop.cancel();
        };
        let fill_in = async {
            phase_context.load_done.cancelled().await;
            lockstep.fill_in(Point::Phase(number, Stage::LoadEnded), || {
                if measured { self.collectors.cores_used() } else { 0.0 }
            });
        };
        let work = async {
            join(phase_context.run(jobs, async {}), when_woken(fill_in)).await.0?;
            if step.is_some() {
                phase_context.stop.run_until_cancelled(self.guards.all_clear()).await;
            }
            Ok(())
        };
        let housekeeping = async {
            tokio::select! {
                Err(error) = self.keep_sampling(phase, &phase_context, origin, start) => Err(error),
                _ = join(time_out, self.collectors.keep_scraping()) => unreachable!("scraping never ends"),
            }
        };
        let outcome = tokio::select! { biased; failed = when_woken(housekeeping) => failed, outcome = work => outcome };
        let end = self.collectors.sample(&phase_context);
        let stuck = tasks.close(&phase_context, &self.collectors.series, end).await;
        self.close(phase, &phase_context, &stuck, origin, start, end).await?;
        outcome
    }

    /// Returns only if results cannot be written.
    async fn keep_sampling(
        &self,
        phase: &Phase,
        phase_context: &PhaseContext,
        origin: Instant,
        start: Instant,
    ) -> Result<Infallible> {
        let mut ticks = tokio::time::interval_at(start + SAMPLE_EVERY, SAMPLE_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            self.trial.recorder.series(&phase.name, origin, self.collectors.series.borrow_mut().take_points())?;
            ticks.tick().await;
            let elapsed = (self.collectors.sample(phase_context) - start).as_secs();
            self.trial.lockstep.confine(|| self.collectors.process_ids());
            if self.trial.lockstep.is_first() {
                self.trial.session.progress.status(&|| {
                    format!("{}{} {elapsed}s  {}", self.trial.label(), phase.name, phase_context.progress())
                        .trim_end()
                        .to_owned()
                });
            }
        }
    }

    async fn close(
        &mut self,
        phase: &Phase,
        phase_context: &PhaseContext,
        stuck: &[Stuck],
        origin: Instant,
        start: Instant,
        end: Instant,
    ) -> Result<()> {
        let mut values = phase_context.values.take();
        let mut notes = phase_context.notes.take();
        let recorder = &self.trial.recorder;
        let halted = self.halt.is_cancelled();
        let timed_out = end >= start + phase.timeout.unwrap_or_default().0 && phase_context.stop.is_cancelled();
        values.add("duration", MetricValue::seconds(end - start));

        self.collectors
            .end_phase(end - start, if halted { LAST_SCRAPE_TIMEOUT } else { Duration::MAX }, &mut values, &mut notes)
            .await;
        self.halt.run_until_cancelled(causes::explain(&self.trial_context.admin, stuck, &mut notes)).await;
        let names = [phase.name.as_str(), &phase.written_name];
        for (name, metric) in self.scenario.metrics.iter().filter(|(_, metric)| metric.is_measured_in(&names)) {
            self.collectors.reduce(name, metric, &mut values);
        }

        recorder.series(&phase.name, origin, self.collectors.series.borrow_mut().take_points())?;
        let finished = self.derive(&names, &values);
        recorder.summary(&phase.name, &finished, &self.trial.variant.catalogue)?;
        if self.guards.are_on() && finished.get("apiserver_restarts").and_then(MetricValue::number) > Some(0.0) {
            self.guards.trip("the apiserver had restarted");
        }
        self.earlier.extend(names.map(|name| (name.to_owned(), finished.clone())));
        if phase.measure {
            self.measured.merge(&values);
        }
        if timed_out {
            notes.warnings.push(format!("it timed out after {}", Span(end - start)));
        }
        self.file_notes(phase, notes, (end - origin).as_secs_f64(), timed_out)?;
        self.trial.session.progress.say(&format!(
            "  {}{}: {}{}",
            self.trial.label(),
            phase.name,
            Span(end - start),
            if timed_out { ", timed out" } else { "" }
        ));
        recorder.histograms(&values)
    }

    fn file_notes(&mut self, phase: &Phase, mut notes: Notes, end_s: f64, timed_out: bool) -> Result<()> {
        let in_phase = |sentence: &String| format!("phase {}: {sentence}", phase.name);
        // What a guard cut short is no failure of its own.
        let stopped = self.guards.finding().is_some();
        for Shortfall { metrics, sentence } in std::mem::take(&mut notes.shortfalls) {
            let expected = self.trial.recorder.read(|run, _, _| {
                checks::deciding(run, &self.trial.variant.record).any(|check| {
                    let covers_phase = [&phase.name, &phase.written_name].contains(&&check.phase)
                        || (check.phase == ALL_PHASES && phase.measure);
                    metrics.contains(&check.metric) && covers_phase
                })
            });
            if expected || stopped { notes.warnings.push(sentence) } else { self.failures.push(in_phase(&sentence)) }
        }
        let named = self.scenario.named_metrics();
        let absences = notes.absences.iter().filter(|(start, _)| named.iter().any(|name| name.starts_with(start)));
        notes.warnings.extend(absences.map(|(_, sentence)| sentence.clone()));
        // How fast set-up went is not what the trial measures.
        if phase.measure {
            notes.warnings.append(&mut notes.slow);
        }
        if !phase.measure || stopped {
            notes.warnings.append(&mut notes.invalid);
        }
        self.trial.recorder.update(|trial| {
            trial.warnings.extend(notes.warnings.iter().map(in_phase));
            trial.invalid.extend(notes.invalid.iter().map(in_phase));
            trial.findings.extend(
                notes.findings.into_iter().map(|finding| record::Finding { phase: phase.name.clone(), ..finding }),
            );
            if let Some(entry) = trial.phases.last_mut() {
                (entry.end_s, entry.timed_out, entry.closed_loop) = (Some(end_s), timed_out, notes.closed_loop);
            }
        })
    }

    /// A phase's figures, with the scenario's own metrics worked out from them.
    fn derive(&self, names: &[&str], values: &MetricValues) -> IndexMap<String, MetricValue> {
        let mut all = values.flatten();
        if let Target::Local(binaries) = &self.trial.target {
            old_etcd::mark(binaries, &self.trial.variant.catalogue, &mut all);
        }
        for (name, metric) in &self.scenario.metrics {
            let value = match &metric.phase {
                _ if metric.is_measured_in(names) => metric.finish(name, &all, &self.earlier),
                Some(own) if names == [ALL_PHASES] => {
                    self.earlier.get(own).and_then(|values| values.get(name)).copied()
                }
                _ => None,
            };
            all.shift_remove(name);
            all.extend(value.map(|value| (name.clone(), value)));
        }

        all
    }
}
