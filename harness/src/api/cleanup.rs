//! Deletes what a trial made, and waits until it is gone.
//!
//! An object is deleted only if it has the trial's label and is in the trial's record, or lies in a namespace that
//! is. A label alone proves nothing: anyone can copy one.

use std::{cell::RefCell, collections::HashSet, num::NonZeroU32, time::Duration};

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use governor::{Quota, RateLimiter};
use http::StatusCode;
use serde_json::Value;
use tokio::sync::Notify;

use super::{
    call::METADATA_LIST,
    client::Client,
    created::Created,
    failure::Failure,
    object::Object,
    resource::{Deletion, Resource},
    watch::{self, Event, Observer, Watch},
};

/// The ceiling for set-up and clean-up, which should not be a load test of their own.
const GENTLE_RATE: NonZeroU32 = NonZeroU32::new(500).expect("not zero");
const GENTLE_IN_FLIGHT: usize = 16;
const WAIT: Duration = Duration::from_mins(2);

/// Does unmeasured work for each item, at a capped rate, and stops at the first failure.
pub async fn gently<T, E>(items: impl IntoIterator<Item = T>, work: impl AsyncFn(T) -> Result<(), E>) -> Result<(), E> {
    let limiter = RateLimiter::direct(Quota::per_second(GENTLE_RATE));
    let paced = async |item| {
        limiter.until_ready().await;
        work(item).await
    };
    stream::iter(items).map(Ok).try_for_each_concurrent(GENTLE_IN_FLIGHT, paced).await
}

struct Found {
    namespace: String,
    name: String,
    uid: String,
}

impl Created {
    /// Removes the trial's namespaces. Their pods and claims need the simulator until they are gone.
    pub async fn remove_namespaces(&self, client: &Client) -> Result<()> {
        let namespaces = self.find_cluster_scoped(client, &Resource::namespaces()).await?;
        let names: HashSet<&str> = namespaces.iter().map(|found| found.name.as_str()).collect();
        // The namespace controller would do this too, but it waits out each pod's grace period.
        for resource in self.namespaced.take().iter().rev() {
            let ours = self.find(client, resource, |object| names.contains(object.metadata.namespace)).await?;
            delete(client, resource, &ours).await?;
        }
        self.remove(client, &Resource::namespaces(), &namespaces).await
    }

    /// Removes all else, newest kind first. One kind's failure does not spare the others.
    pub async fn remove_cluster_scoped(&self, client: &Client) -> Vec<anyhow::Error> {
        let resources: Vec<Resource> = self.cluster_scoped.borrow().keys().rev().cloned().collect();
        let mut errors = Vec::new();
        for resource in resources.iter().filter(|resource| **resource != Resource::namespaces()) {
            let removed = async {
                let mut ours = self.find_cluster_scoped(client, resource).await?;
                if resource.is("apiextensions.k8s.io", "CustomResourceDefinition") {
                    ours = self.without_foreign_objects(client, resource, ours, &mut errors).await?;
                }
                self.remove(client, resource, &ours).await
            };
            let outcome = removed.await;
            errors.extend(outcome.err());
        }
        errors
    }

    async fn find_cluster_scoped(&self, client: &Client, resource: &Resource) -> Result<Vec<Found>> {
        self.find(client, resource, |object| self.holds(resource, object)).await
    }

    async fn find(
        &self,
        client: &Client,
        resource: &Resource,
        ours: impl Fn(&Object<'_>) -> bool,
    ) -> Result<Vec<Found>> {
        let call = resource.list("").query("labelSelector", self.owner.selector()).accept(METADATA_LIST);
        let mut found = Vec::new();
        let listed = watch::list(client, &call, |json| {
            let object = Object::parse(json)?;
            if ours(&object) {
                let meta = object.metadata;
                found.push(Found { namespace: meta.namespace.into(), name: meta.name.into(), uid: meta.uid.into() });
            }
            Ok(())
        });
        match listed.await {
            Err(failure) if !failure.is(StatusCode::NOT_FOUND) => bail!("cannot list {}: {failure}", resource.plural),
            _ => Ok(found),
        }
    }

    /// Deleting a CRD deletes everyone's objects of its kind, and by now the trial's own are gone.
    async fn without_foreign_objects(
        &self,
        client: &Client,
        crds: &Resource,
        found: Vec<Found>,
        errors: &mut Vec<anyhow::Error>,
    ) -> Result<Vec<Found>> {
        let mut unused = Vec::new();
        for crd in found {
            let definition: Value = serde_json::from_slice(&client.insist(crds.get("", &crd.name)).await?)?;
            let (plural, group) = crd.name.split_once('.').unwrap_or_default();
            let mut versions = definition["spec"]["versions"].as_array().into_iter().flatten();
            let served =
                versions.find(|version| version["served"] == true).and_then(|version| version["name"].as_str());
            let kind = Resource::new(&format!("{group}/{}", served.unwrap_or("v1")), plural, "", false);
            let in_use = match client.insist(kind.list("").query("limit", "1").accept(METADATA_LIST)).await {
                Err(failure) if failure.is(StatusCode::NOT_FOUND) => false,
                page => serde_json::from_slice::<Value>(&page?)?["items"].get(0).is_some(),
            };
            if in_use {
                errors.push(anyhow::anyhow!("the CRD {} is kept, because objects of its kind remain", crd.name));
            } else {
                unused.push(crd);
            }
        }
        Ok(unused)
    }

    async fn remove(&self, client: &Client, resource: &Resource, ours: &[Found]) -> Result<()> {
        if ours.is_empty() {
            return Ok(());
        }
        delete(client, resource, ours).await?;
        let remaining =
            Remaining { ours: ours.iter().map(|found| found.uid.as_str()).collect(), ..Remaining::default() };
        let watch = Watch::open(client.clone(), resource.clone(), "", Some(self.owner.selector()), &remaining).await?;
        let gone = async {
            // The wait starts again for as long as objects keep going.
            while !remaining.left.borrow().is_empty() {
                let Ok(()) = tokio::time::timeout(WAIT, remaining.shrank.notified()).await else { break };
            }
        };
        tokio::select! { () = gone => {}, () = watch.follow(&remaining, |_, _| {}) => {} }
        let left = remaining.left.take();
        let names: Vec<_> =
            ours.iter().filter(|found| left.contains(&found.uid)).map(|found| &*found.name).take(5).collect();
        if !names.is_empty() {
            bail!("{} {} are still there after {WAIT:?}: {}", left.len(), resource.plural, names.join(", "));
        }
        Ok(())
    }
}

async fn delete(client: &Client, resource: &Resource, ours: &[Found]) -> Result<()> {
    let deleted = gently(ours, async |found| {
        match client.insist(resource.delete(&found.namespace, &found.name, &found.uid, Deletion::AT_ONCE)).await {
            Err(failure) if !failure.is_gone() => Err(failure),
            _ => Ok::<_, Failure>(()),
        }
    });
    deleted.await.with_context(|| format!("cannot delete {}", resource.plural))
}

#[derive(Default)]
struct Remaining<'a> {
    ours: HashSet<&'a str>,
    left: RefCell<HashSet<String>>,
    shrank: Notify,
}

impl Observer for Remaining<'_> {
    fn observe(&self, event: &Event<'_>) {
        let uid = event.object.metadata.uid;
        if event.deleted {
            self.left.borrow_mut().remove(uid);
            self.shrank.notify_one();
        } else if self.ours.contains(uid) {
            self.left.borrow_mut().insert(uid.to_owned());
        }
    }

    fn relisting(&self, _: &Resource) {
        self.left.take();
    }

    fn relisted(&self, _: &Resource, _: tokio::time::Instant) {
        self.shrank.notify_one();
    }
}
