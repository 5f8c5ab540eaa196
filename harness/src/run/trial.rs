//! One variant, run once: its cluster, its set-up, its phases and its clean-up.

use std::{cell::RefCell, path::PathBuf, rc::Rc, time::Duration};

use anyhow::{Result, anyhow};
use tokio::task::JoinSet;

use super::{
    Progress, Signals,
    collectors::Collectors,
    phase::{Phases, guards::Guards},
    recorder::Recorder,
    target::{Cluster, Target},
};
use crate::{
    api::{
        created::{Created, Owner},
        hub::Hub,
        resource::Discovery,
    },
    results::record::Status,
    scenario::plan::Variant,
    simulator::{self, Simulator},
    workload::{confine::Confinement, site::Site},
};

/// How long a request's failure waits to be explained by a component's death.
const DEATH_NOTICE: Duration = Duration::from_millis(200);

pub struct Trial<'a> {
    pub variant: &'a Variant,
    pub target: &'a Target<'a>,
    pub repeat: u32,
    pub seed: u64,
    pub keep: bool,
    pub recorder: &'a Recorder,
    pub signals: &'a Signals,
    pub progress: &'a dyn Progress,
}

impl Trial<'_> {
    /// An error here means that results could not be written.
    pub async fn run(&self) -> Result<Status> {
        let name = &self.variant.record.name;
        let (number, folder) = self.recorder.begin_trial(name, self.repeat)?;
        self.progress.say(&format!("trial {number}: {}, repeat {}", name.escape_debug(), self.repeat));
        let outcome = match self.signals.first.run_until_cancelled(self.target.start(&folder)).await {
            Some(Ok(cluster)) => Box::pin(self.run_on(&cluster, number, folder)).await,
            Some(Err(error)) => Err(error),
            None => Ok(()),
        };
        let (status, failure) = match outcome {
            _ if self.signals.first.is_cancelled() => (Status::Interrupted, None),
            Ok(()) => (Status::Finished, None),
            Err(error) => (Status::Failed, Some(format!("{error:#}"))),
        };
        self.recorder.update_trial(|trial| (trial.status, trial.failure) = (status, failure))?;
        Ok(status)
    }

    async fn run_on(&self, cluster: &Cluster, number: usize, folder: PathBuf) -> Result<()> {
        self.recorder.update_trial(|trial| trial.components.clone_from(&cluster.components))?;
        let (site, simulating) = self.site(cluster, number, folder)?;
        let halt = self.signals.first.child_token();
        let guards = Guards::new(self.variant.scenario.guards.as_ref(), cluster, &halt);
        let mut measuring = std::pin::pin!(async {
            let Some(set_up) = halt.run_until_cancelled(self.set_up(&site)).await else { return Ok(()) };
            set_up?;
            let collectors = Collectors::new(&self.variant.scenario, cluster)?;
            Phases::new(self, &site, &collectors, &guards, &halt).run().await
        });
        let outcome = tokio::select! {
            outcome = &mut measuring => match tokio::time::timeout(DEATH_NOTICE * outcome.is_err().into(), cluster.died()).await {
                Ok(death) => guards.mourn(death),
                Err(_) => outcome,
            },
            death = cluster.died() => {
                let verdict = guards.mourn(death);
                // It is awaited whatever the verdict, so that it stores what it has.
                verdict.and(measuring.await)
            }
        };
        if let Some(finding) = guards.finding() {
            self.progress.say(&format!("  {}", finding.title));
            self.recorder.update_trial(|trial| trial.findings.insert(0, finding))?;
        }
        if cluster.local.is_none() {
            self.clean_up(&site, simulating).await?;
        }
        outcome
    }

    fn site(&self, cluster: &Cluster, number: usize, folder: PathBuf) -> Result<(Rc<Site>, JoinSet<()>)> {
        let (Variant { scenario, needs, .. }, own_cluster) = (self.variant, cluster.local.is_some());
        let run = self.recorder.read(|run, _| run.id.clone());
        let owner = Owner { trial: format!("{run}-{number}"), run };
        let created = Rc::new(Created::new(owner.clone(), &folder.join("created.jsonl"))?);
        let simulates = needs.simulated_nodes || (needs.claims && scenario.simulator.provision);
        let started =
            simulates.then(|| Simulator::start(&scenario.simulator, created.clone(), &cluster.load, own_cluster));
        let (simulator, simulating) = started.unzip();
        let site = Site {
            admin: cluster.admin.clone(),
            load: cluster.load.clone(),
            // On its own cluster, the simulator also serves what others' programs make, which has no label.
            hub: Hub::new(cluster.admin.apart(), (!own_cluster).then(|| owner.selector())),
            created,
            discovery: Discovery::default(),
            confinement: Confinement {
                owner,
                own_cluster,
                simulated_nodes: needs.simulated_nodes,
                nodes_start_late: !scenario.simulator.node_start.0.is_zero(),
            },
            simulator,
            kubeconfig: cluster.kubeconfig.clone(),
            folder,
            seed: self.seed,
            namespaces: RefCell::default(),
            trackers: RefCell::default(),
        };
        Ok((Rc::new(site), simulating.unwrap_or_default()))
    }

    async fn set_up(&self, site: &Site) -> Result<()> {
        let Variant { scenario, needs, .. } = self.variant;
        if needs.claims {
            simulator::make_storage_class(&site.created, &site.admin, scenario.simulator.provision).await?;
        }
        let Some(simulator) = &site.simulator else { return Ok(()) };
        if needs.claims && simulator.provisions() {
            simulator.run_provisioner(&site.hub).await?;
        }
        if needs.simulated_nodes {
            simulator.run_nodes(&site.hub).await?;
        }
        match &scenario.nodes {
            Some(nodes) => nodes.bring_up(site).await,
            None => Ok(()),
        }
    }

    async fn clean_up(&self, site: &Site, simulating: JoinSet<()>) -> Result<()> {
        let Site { created, admin, .. } = site;
        let selector = created.owner.selector();
        if self.keep {
            self.progress.say(&format!("  kept the objects labelled {selector}"));
            return Ok(());
        }
        self.progress.say("  cleaning up; a second Ctrl-C leaves the objects where they are");
        let removed = self.signals.second.run_until_cancelled(async {
            let namespaces = created.remove_namespaces(admin).await;
            drop(simulating);
            namespaces.err().into_iter().chain(created.remove_cluster_scoped(admin).await).collect()
        });
        let errors: Vec<_> = removed.await.unwrap_or_else(|| vec![anyhow!("it was interrupted")]);
        let warning = |error| format!("clean-up is incomplete: {error:#}; what is left has the label {selector}");
        self.recorder.update_run(|run| {
            run.warnings.extend(errors.iter().map(warning));
            // The trial's figures stand, but a script must not take a leak for a success.
            if !errors.is_empty() {
                run.status = Status::Failed;
            }
        })
    }
}
