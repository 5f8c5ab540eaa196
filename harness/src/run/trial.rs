//! One variant, run once: its cluster, its set-up, its phases and its clean-up.

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

use anyhow::{Result, anyhow};
use futures_util::{FutureExt, future::OptionFuture};
use tokio::task::JoinSet;

use super::{
    Session,
    attached::Attached,
    collectors::Collectors,
    lockstep::{Lockstep, Point},
    old_etcd,
    phase::{Phases, guards::Guards},
    recorder::TrialRecorder,
    rounds::Round,
    target::{Cluster, Target},
    tasks::bring_up_nodes,
    wake::when_woken,
    workers::WorkerSet,
};
use crate::{
    api::{
        discovery::Discovery,
        object::{SHARD_LABEL, WORKER_LABEL},
        resource::{NODE_LEASE_NAMESPACE, Resource},
        shared_watches::SharedWatches,
    },
    engine::{
        panics,
        shard::Shard,
        trial_context::{ResizablePool, Simulated, TrialContext},
    },
    model::record::Status,
    ownership::{
        cleanup::Cleanup,
        create_record::{CreateRecord, Owner},
    },
    scenario::plan::Variant,
    simulator::{self, Simulator},
};

/// How long a request's failure waits to be explained by a component's death.
const EXIT_GRACE: Duration = Duration::from_millis(200);

pub(super) struct Trial<'a> {
    pub session: &'a Session<'a>,
    pub variant: &'a Variant,
    pub target: Target<'a>,
    pub round: &'a Round,
    pub lockstep: Lockstep,
    pub recorder: TrialRecorder<'a>,
}

/// How a trial ended.
enum Ending {
    Finished,
    /// A signal came, or its round was abandoned, before it had ended by itself.
    Stopped,
    Failed(anyhow::Error),
}

impl Trial<'_> {
    /// An error here means that results could not be written.
    pub async fn run(&self) -> Result<Status> {
        let Session { signals, progress, id, .. } = self.session;
        let TrialRecorder { number, folder, .. } = &self.recorder;
        progress.say(&format!(
            "trial {number}: {}, repeat {}",
            self.variant.record.name.escape_debug(),
            self.round.repeat
        ));
        let owner = Owner { run: id.clone(), trial: format!("{id}-{number}") };
        let record = || CreateRecord::new(owner.clone(), self.attached().map(|attached| attached.lease.clone()));
        // The controllers' manifests have a record of their own, since they must outlive the load's objects.
        let installed = record();
        let ending =
            match self.round.stop.run_until_cancelled(panics::caught(Box::pin(self.start(&installed, folder)))).await {
                Some(Ok(cluster)) => Box::pin(self.run_on(&cluster, record().into(), folder.clone())).await,
                Some(Err(error)) => Ending::Failed(error),
                None => Ending::Stopped,
            };
        let cleaned = self.clean_up(&installed, None, async {}).await;
        let (status, failure) = match ending {
            _ if signals.first.is_cancelled() => (Status::Interrupted, None),
            Ending::Finished => (Status::Finished, None),
            Ending::Stopped => (Status::Abandoned, self.round.abandoned.get().cloned()),
            Ending::Failed(error) => (Status::Failed, Some(format!("{error:#}"))),
        };
        self.recorder.update(|trial| (trial.status, trial.failure) = (status, failure))?;
        cleaned.map(|()| status)
    }

    /// Returns what its lines of progress start with, which tells them from those of trials that run beside it.
    pub fn label(&self) -> String {
        if self.round.is_concurrent { format!("{}: ", self.variant.record.name.escape_debug()) } else { String::new() }
    }

    fn attached(&self) -> Option<&Attached> {
        if let Target::Attached(attached) = &self.target { Some(attached) } else { None }
    }

    async fn start(&self, installed: &CreateRecord, folder: &Path) -> Result<Cluster> {
        if let Some(pool) = self.attached().and_then(|attached| attached.pool.as_ref()) {
            pool.resize(pool.spec.size).await?;
        }
        if let Some(Attached { sources, cluster, .. }) = self.attached() {
            sources.update(&cluster.client, true).await?.iter().for_each(|line| self.session.progress.say(line));
        }
        self.target.start(self.variant, &self.session.options.profiles, installed, folder).await
    }

    async fn run_on(&self, cluster: &Cluster, created: Rc<CreateRecord>, folder: PathBuf) -> Ending {
        let Session { signals, progress, options, .. } = self.session;
        let described = self.recorder.update(|trial| {
            trial.components.clone_from(&cluster.components);
            if let Target::Local(binaries) = self.target {
                trial.invalid.extend(old_etcd::invalidity(binaries, &self.variant.requirements));
            }
        });
        let Variant { scenario, requirements, .. } = self.variant;
        let start = || Simulator::start(&scenario.simulator, created.clone(), &cluster.load, self.attached().is_none());
        let (simulator, simulating) = ((requirements.simulated_nodes && !requirements.nodes_on_workers)
            || requirements.volumes)
            .then(start)
            .unzip();
        let trial_context = self.trial_context(cluster, created, simulator.clone(), folder);
        let workers = self.workers(&trial_context);
        let halt = self.round.stop.child_token();
        let guards = Guards::new(self.variant.scenario.guards.as_ref(), cluster, &halt);
        let mut measuring = std::pin::pin!(panics::caught(async {
            described?;
            let Some(set_up) =
                halt.run_until_cancelled(self.set_up(&trial_context, simulator.as_ref(), workers.as_ref())).await
            else {
                return Ok(());
            };
            set_up?;
            let collectors = Collectors::new(&self.variant.scenario, cluster, self.round.is_concurrent)?;
            Phases::new(self, &trial_context, workers.as_ref(), &collectors, &guards, &halt).run().await?;
            cluster.controllers.check_accounts(&cluster.admin).await
        }));
        let outcome = tokio::select! {
            outcome = &mut measuring => match tokio::time::timeout(EXIT_GRACE * outcome.is_err().into(), cluster.died()).await {
                Ok(death) => guards.on_exit(death),
                Err(_) => outcome,
            },
            death = when_woken(cluster.died()) => {
                let verdict = guards.on_exit(death);
                // It is awaited whatever the verdict, so that it stores what it has.
                verdict.and(measuring.await)
            }
        };
        let was_stopped = self.round.stop.is_cancelled();
        // Stopping a control plane would disturb the trials that are still measuring.
        self.round.stop.run_until_cancelled(self.lockstep.meet(Point::End)).await;
        // Their ids are about to be free for others.
        self.lockstep.confine(Vec::new);
        // Results that cannot be written are no reason to skip the clean-up.
        let noted = guards.finding().map_or(Ok(()), |finding| {
            progress.say(&format!("  {}", finding.title));
            self.recorder.update(|trial| trial.findings.insert(0, finding))
        });
        signals.second.run_until_cancelled(cluster.controllers.keep_logs()).await;
        match self.attached() {
            Some(attached) if attached.is_disposable => {}
            Some(_) if options.keep => {
                progress.say(&format!("  kept the objects labelled {}", trial_context.created.owner.selector()));
            }
            Some(_) => progress.say("  cleaning up; a second Ctrl-C leaves the objects where they are"),
            None => {}
        }
        let cleaned = self.tear_down(&trial_context, simulating, workers.as_ref()).await;
        match (outcome, noted.and(cleaned)) {
            (_, Ok(())) if was_stopped => Ending::Stopped,
            (Err(error), _) | (_, Err(error)) => Ending::Failed(error),
            _ => Ending::Finished,
        }
    }

    fn trial_context(
        &self,
        cluster: &Cluster,
        created: Rc<CreateRecord>,
        simulator: Option<Rc<Simulator>>,
        folder: PathBuf,
    ) -> Rc<TrialContext> {
        let Variant { scenario, requirements, .. } = self.variant;
        let attached = self.attached();
        let owner = created.owner.clone();
        let own_cluster = attached.is_none();
        let borrowed = attached.and_then(|attached| attached.borrowed.as_deref());

        let shard_selector = requirements.worker_calls.as_ref().map(|_| format!("!{SHARD_LABEL}"));
        let trial_context = TrialContext {
            admin: cluster.admin.clone(),
            load: cluster.load.clone(),
            // On its own cluster, the simulator also serves what others' programs make, which has no label.
            watches: SharedWatches::new(
                cluster.admin.new_pool(),
                borrowed.unwrap_or_default(),
                (!own_cluster).then(|| owner.selector()),
                shard_selector,
            ),
            created,
            discovery: Discovery::default(),
            confinement: scenario.confinement(requirements, owner, own_cluster, borrowed.is_some()),
            simulator: simulator.map(|simulator| simulator as _),
            kubeconfig: cluster.kubeconfig.clone(),
            pool: attached.and_then(|attached| Some(attached.pool.clone()? as _)),
            shard: Shard::Whole,
            simulated: Simulated {
                anything: requirements.simulated_nodes || requirements.volumes,
                volumes: requirements.volumes,
                nodes_on_workers: requirements.nodes_on_workers,
            },
            folder,
            seed: self.round.seed,
            namespaces: RefCell::new(borrowed.into_iter().map(Into::into).collect()),
            trackers: RefCell::default(),
            subscriptions: RefCell::default(),
            on_workers: RefCell::default(),
        };
        Rc::new(trial_context)
    }

    /// Returns the trial's workers, if any of its workloads is split.
    fn workers(&self, trial_context: &Rc<TrialContext>) -> Option<WorkerSet> {
        let Variant { scenario, requirements, .. } = self.variant;
        let (count, _) = self.session.options.workers.as_ref()?;
        let simulator = requirements.nodes_on_workers.then(|| scenario.simulator.clone());
        Some(WorkerSet::new(
            trial_context.clone(),
            &self.attached()?.lease,
            *count,
            requirements.worker_calls.clone()?,
            simulator,
        ))
    }

    async fn set_up(
        &self,
        trial_context: &Rc<TrialContext>,
        simulator: Option<&Rc<Simulator>>,
        workers: Option<&WorkerSet>,
    ) -> Result<()> {
        let Variant { scenario, requirements, .. } = self.variant;
        match trial_context.borrowed() {
            // There, claims name a class that does not exist.
            Some(namespace) => {
                for resource in requirements.descendants() {
                    trial_context.created.announce(&resource, namespace).await?;
                }
            }
            None if requirements.claims => {
                simulator::make_storage_class(&trial_context.created, &trial_context.admin, requirements.volumes)
                    .await?;
            }
            None => {}
        }
        if let Some((workers, (_, image))) = workers.zip(self.session.options.workers.as_ref()) {
            workers.start(image).await?;
        }
        if let Some(simulator) = simulator.filter(|_| requirements.volumes) {
            // A scenario's own controller may be the provisioner of its own classes.
            let stands_in = trial_context.confinement.own_cluster && scenario.controllers.is_empty();
            simulator
                .run_provisioner(trial_context, requirements.classes.provisioned.iter().filter(|_| stands_in))
                .await?;
        }
        if requirements.simulated_nodes {
            trial_context.created.announce(&Resource::leases(), NODE_LEASE_NAMESPACE).await?;
        }
        if let Some(simulator) = simulator.filter(|_| requirements.simulated_nodes && !requirements.nodes_on_workers) {
            simulator.run_nodes(trial_context).await?;
        }
        match &scenario.nodes {
            Some(nodes) => bring_up_nodes(nodes, trial_context, workers).await,
            None => Ok(()),
        }
    }

    /// Removes the load. The simulator and the workers go after its namespaces, and before what they could make again.
    async fn tear_down(
        &self,
        trial_context: &TrialContext,
        simulating: Option<JoinSet<()>>,
        workers: Option<&WorkerSet>,
    ) -> Result<()> {
        let signals = &self.session.signals;
        signals.second.run_until_cancelled(OptionFuture::from(workers.map(WorkerSet::stop_load))).await;
        let mut workers_removed = Ok(());
        let emptied = async {
            drop(simulating);
            if let Some(workers) = workers {
                workers.exit().await;
                workers_removed = self.clean_up(&workers.job.created, Some(WORKER_LABEL), async {}).await;
            }
        };
        self.clean_up(&trial_context.created, None, Box::pin(emptied)).await.and(workers_removed)
    }

    /// Deletes what a record holds, or only what has `label`. It awaits `emptied` once the record's namespaces are gone.
    async fn clean_up(
        &self,
        created: &CreateRecord,
        label: Option<&str>,
        emptied: impl Future<Output = ()>,
    ) -> Result<()> {
        let Session { recorder, signals, options, .. } = self.session;
        let Some(attached) = self.attached().filter(|attached| !attached.is_disposable && !options.keep) else {
            signals.second.run_until_cancelled(emptied).await;
            return Ok(());
        };
        let cleanup = Cleanup::of_trial(&attached.cluster.client, created).only(label);
        let cleaned = signals.second.run_until_cancelled(panics::caught(Box::pin(cleanup.run(emptied)).map(Ok))).await;
        let errors = cleaned.unwrap_or_else(|| Err(anyhow!("it was interrupted"))).unwrap_or_else(|error| vec![error]);
        if errors.is_empty() {
            return Ok(());
        }
        self.session.note_leftovers(&created.owner.selector(), attached);
        recorder.update_run(|run| {
            run.warnings.extend(errors.iter().map(|error| format!("clean-up is incomplete: {error:#}")));
        })
    }
}
