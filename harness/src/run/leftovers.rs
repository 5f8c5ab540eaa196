//! What dead runs have left: objects on a cluster, and whole clusters.

use anyhow::{Context, Result, anyhow, ensure};
use http::StatusCode;
use indexmap::{IndexMap, IndexSet};

use crate::{
    api::{
        client::Client,
        lease::{Sign, Spot},
        object::RUN_LABEL,
        resource::Resource,
        rights::{self, Right},
        sweep::{Suspect, Sweep},
    },
    cluster::{
        named::NamedCluster,
        provider::{
            Order, Tool,
            ledger::{self, Entry},
        },
    },
    crd::definition,
    scenario::venue::Provider,
    simulator,
    workload::needs::USUAL_LEASE_NAMESPACE,
};

const NAMED: usize = 3;

#[derive(Default)]
pub struct Leftovers {
    pub dead: Vec<Leftover>,
    /// Those of live runs.
    pub spared: Vec<String>,
    /// Those that are spared because nothing shows whether their run lives.
    pub doubts: Vec<String>,
}

pub enum Leftover {
    Objects { client: Client, run: String, signs: Vec<Sign>, found: Vec<String> },
    Cluster { order: Order, entry: Option<Entry> },
}

/// Looks at the Leases in `namespace` alone, if one is given, or in the context's if the user may not see all.
pub async fn on_cluster(cluster: &NamedCluster, namespace: Option<&str>) -> Result<Leftovers> {
    let (client, everywhere) = (&cluster.client, Right::each("list", "coordination.k8s.io", "leases", "").collect());
    let sees_all = rights::missing(client, &everywhere).await?.is_empty();
    let namespace = namespace.or((!sees_all).then_some(&cluster.config.default_namespace));
    // A run's Lease comes before its namespaces and goes after them, so these are listed first.
    let mut runs = IndexMap::<String, Vec<Sign>>::new();
    if namespace.is_none() {
        match Suspect::list(client, &Spot::new(&Resource::namespaces(), ""), RUN_LABEL, |it| it.labelled_by_us).await {
            Err(failure) if failure.is(StatusCode::FORBIDDEN) => {}
            found => runs.extend(found.context("cannot list namespaces")?.into_iter().map(|it| (it.run, Vec::new()))),
        }
    }
    let signs = Sign::list(client, namespace.unwrap_or_default()).await;
    for sign in signs.context("cannot list the runs' Leases; with rights to one namespace, name it with --namespace")? {
        runs.entry(sign.run.clone()).or_default().push(sign);
    }
    let (offset, mut leftovers) = (client.clock_offset().await?, Leftovers::default());
    for (run, mut signs) in runs {
        if !signs.iter().all(|sign| sign.is_stale(offset)) {
            leftovers.spared.push(format!("run {run}, which is live"));
            continue;
        }
        // Anyone who may write a Lease there could have written this one, so it speaks for that namespace alone.
        for sign in signs.iter_mut().filter(|sign| sign.namespace != USUAL_LEASE_NAMESPACE) {
            sign.spots.retain(|spot| spot.namespace == sign.namespace);
        }
        let mut found = vec![format!("{} leases", signs.len())];
        for (resource, objects) in
            sweep(client, &run, &signs).survey().await?.into_iter().filter(|(_, all)| !all.is_empty())
        {
            let names: Vec<_> = objects.iter().take(NAMED).map(|object| object.name.as_str()).collect();
            let more = if objects.len() > NAMED { ", …" } else { "" };
            found.push(format!("{} {} ({}{more})", objects.len(), resource.plural, names.join(", ")));
        }
        leftovers.dead.push(Leftover::Objects { client: client.clone(), run, signs, found });
    }
    Ok(leftovers)
}

/// Without its Lease, only the kinds that planebench makes by itself are known.
fn sweep<'a>(client: &'a Client, run: &str, signs: &[Sign]) -> Sweep<'a> {
    let usual = [
        Resource::namespaces(),
        Resource::nodes(),
        simulator::storage_classes(),
        simulator::volumes(),
        definition::resource(),
    ];
    let usual = usual.iter().filter(|_| signs.is_empty()).map(|resource| Spot::new(resource, ""));
    Sweep::of_dead_run(client, run, signs.iter().flat_map(|sign| sign.spots.clone()).chain(usual))
}

/// The clusters that were made from this machine.
pub fn in_ledger(provider: Option<Provider>) -> Result<Leftovers> {
    let mut leftovers = Leftovers::default();
    for (order, entry) in
        ledger::read()?.into_iter().filter(|(order, _)| provider.is_none_or(|it| it == order.provider))
    {
        match entry {
            Some(_) => leftovers.dead.push(Leftover::Cluster { order, entry }),
            None => leftovers.spared.push(format!("the {order}, whose run is live")),
        }
    }
    Ok(leftovers)
}

/// Those, and the account's tagged clusters that were made from other machines.
pub async fn of_provider(account: &Order) -> Result<Leftovers> {
    let known: IndexSet<String> = ledger::read()?.into_iter().map(|(order, _)| order.name).collect();
    let (mut leftovers, tool) = (in_ledger(Some(account.provider))?, Tool::new(account.provider, None)?);
    for order in account.neighbours(&tool).await?.into_iter().filter(|order| !known.contains(&order.name)) {
        match is_live(&order).await {
            Ok(true) => leftovers.spared.push(format!("the {order}, whose run is live")),
            Ok(false) => leftovers.dead.push(Leftover::Cluster { order, entry: None }),

            Err(error) => {
                leftovers.doubts.push(format!("Nothing shows whether its run lives: {error:#}\n{}", order.farewell()));
            }
        }
    }
    Ok(leftovers)
}

async fn is_live(order: &Order) -> Result<bool> {
    let tool = Tool::new(order.provider, None)?;
    let client = order.connect(&tool).await?.client;
    let (offset, signs) = (client.clock_offset().await?, Sign::list(&client, USUAL_LEASE_NAMESPACE).await?);
    // Someone else's run may be using a cluster that was kept.
    let any_live = signs.iter().any(|sign| !sign.is_stale(offset));
    ensure!(
        any_live || order.is_long_overdue() || signs.iter().any(|sign| sign.run == order.run),
        "it has no Lease yet"
    );
    Ok(any_live)
}

impl Leftover {
    pub fn describe(&self) -> String {
        match self {
            Self::Objects { run, found, .. } => format!("run {run}: {}", found.join(", ")),
            Self::Cluster { order, .. } => format!("the {order}"),
        }
    }

    /// Returns a sentence on what was done.
    pub async fn remove(self) -> Result<String> {
        match self {
            Self::Objects { client, run, signs, .. } => {
                for sign in &signs {
                    if !sign.take_over(&client).await? {
                        return Ok(format!("Spared run {run}, whose Lease has changed since it was read."));
                    }
                }
                let errors: Vec<_> =
                    sweep(&client, &run, &signs).run(|| {}).await.iter().map(|error| format!("{error:#}")).collect();
                ensure!(errors.is_empty(), "run {run} is not all gone:\n{}", errors.join("\n"));
                for sign in &signs {
                    sign.remove(&client).await?;
                }
                Ok(format!("Removed run {run}."))
            }
            Self::Cluster { order, entry } => {
                let deleted = async { order.delete(&Tool::new(order.provider, None)?).await };
                let existed = deleted.await.map_err(|error| anyhow!("{error:#}\n{}", order.farewell()))?;
                entry.iter().try_for_each(Entry::strike)?;
                Ok(if existed { format!("Deleted the {order}.") } else { format!("The {order} was gone already.") })
            }
        }
    }
}
