//! One kind of request in a mix.

use std::{cell::Cell, num::NonZeroU32};

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    api::{
        call::{Call, Identity, JSON, PROTOBUF},
        client::Client,
        failure::Failure,
        object::UNWATCHED_LABEL,
        watch::Page,
    },
    input::{place::Place, template::Template},
    load::lifecycle::Key,
    workload::{
        mold::Mold,
        objects::one,
        outline::Outline,
        site::{Site, in_turn},
    },
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Entry {
    verb: Verb,
    /// Names its share of the metrics. The default is the verb.
    name: Option<String>,
    #[serde(default = "unit_weight")]
    pub weight: u32,
    /// The workload whose objects a `get` goes round, and whose namespaces a `list` does.
    of: Option<String>,
    /// With `of`: which of its template's documents. Without: a kind to list in all namespaces.
    kind: Option<String>,
    /// Of a `kind` without `of`; the default is `v1`.
    api_version: Option<String>,
    /// What a `create` makes.
    template: Option<Value>,
    /// How many namespaces a `create` goes round.
    #[serde(default = "one")]
    namespaces: NonZeroU32,
    /// Lets the apiserver answer from its cache, however old. The default is a consistent read.
    #[serde(default)]
    stale: bool,
    /// Lists in pages of this many, and times all the pages as one request.
    page: Option<NonZeroU32>,
    /// A label selector.
    labels: Option<String>,
    /// A field selector.
    fields: Option<String>,
    #[serde(skip)]
    loaded: Template,
    #[serde(skip)]
    member: usize,
}

fn unit_weight() -> u32 {
    1
}

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Verb {
    Get,
    List,
    Create,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Encoding {
    #[default]
    Json,
    /// Custom kinds have none, and answer in JSON.
    Protobuf,
}

impl Entry {
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(self.verb())
    }

    fn verb(&self) -> &'static str {
        match self.verb {
            Verb::Get => "get",
            Verb::List => "list",
            Verb::Create => "create",
        }
    }

    pub fn plan(&mut self, outline: &mut Outline, place: &Place, turns: Option<u64>) -> Result<String> {
        let narrows = self.page.is_some() || self.labels.is_some() || self.fields.is_some();
        ensure!(self.verb == Verb::List || !narrows, "`page`, `labels` and `fields` are for a `list`");
        ensure!(!(self.stale && self.page.is_some()), "the apiserver does not page a `stale` list; choose one");
        let kind = match (self.verb, &self.of, &self.kind, &self.template) {
            (Verb::Create, .., Some(template)) => {
                self.loaded = outline.template(place, template)?;
                let kinds = outline.manifests(&self.loaded, turns, self.namespaces.get().into(), false)?;
                ensure!(kinds.len() == 1, "a `create` is one request, so its template holds one document");
                kinds.concat()
            }
            (Verb::Create, ..) => bail!("a `create` needs a `template`"),
            (Verb::Get | Verb::List, Some(of), kind, _) => {
                let set = outline.earlier_set(of)?;
                ensure!(set.count != Some(0), "`{of}` has no objects to read");
                self.member = set.member(kind.as_deref())?;
                set.kinds[self.member].clone()
            }
            (Verb::List, None, Some(kind), _) => kind.clone(),
            (Verb::List, ..) => bail!("a `list` needs `of`, or a `kind`"),
            (Verb::Get, ..) => bail!("a `get` needs `of`: the workload whose objects it reads"),
        };
        Ok(format!("{} {kind}", self.verb()))
    }

    pub async fn prepare(&self, site: &Site, workload: &str, encoding: Encoding) -> Result<Sender> {
        let accept = if encoding == Encoding::Protobuf { PROTOBUF } else { JSON };
        let target = if self.verb == Verb::Create {
            // Only the simulator would have a use for their events.
            let unwatched = || self.loaded.overlaid(json!({ "metadata": { "labels": { UNWATCHED_LABEL: "true" } } }));
            let template = if site.simulator.is_some() { self.loaded.clone() } else { unwatched() };
            Target::Create(Mold::prepare(site, workload, &template, self.namespaces.get().into(), false).await?)
        } else {
            let narrow = |call: Call| {
                call.accept(accept)
                    .query_if("resourceVersion", self.stale.then_some("0"))
                    .query_if("limit", self.page.map(|page| page.to_string()))
                    .query_if("labelSelector", self.labels.as_ref())
                    .query_if("fieldSelector", self.fields.as_ref())
            };
            Target::Read {
                calls: self.reads(site).await?.into_iter().map(narrow).collect(),
                paged: self.page.is_some(),
            }
        };
        Ok(Sender { target, accept, sent: Cell::new(0) })
    }

    async fn reads(&self, site: &Site) -> Result<Vec<Call>> {
        let Some(of) = &self.of else {
            let (api_version, kind) = (self.api_version.as_deref().unwrap_or("v1"), self.kind.as_deref());
            return Ok(vec![site.discovery.find(&site.admin, api_version, kind.unwrap_or_default()).await?.list("")]);
        };
        let tracker = site.tracker(of)?;
        let resource = &tracker.members[self.member].resource;
        let objects = (0..tracker.indexes()).filter_map(|index| tracker.address(Key { index, member: self.member }));
        let calls: Vec<Call> = if self.verb == Verb::Get {
            objects.map(|object| resource.get(&object.namespace, &object.name)).collect()
        } else {
            let namespaces: IndexSet<_> = objects.map(|object| object.namespace).collect();
            namespaces.iter().map(|namespace| resource.list(namespace)).collect()
        };
        ensure!(!calls.is_empty(), "no object of `{of}` is left to read");
        Ok(calls)
    }
}

enum Target {
    Read { calls: Vec<Call>, paged: bool },
    Create(Mold),
}

pub struct Sender {
    target: Target,
    accept: &'static str,
    sent: Cell<u64>,
}

impl Sender {
    pub async fn send(&self, site: &Site, client: &Client, identity: Option<&Identity>) -> Result<(), Failure> {
        let index = self.sent.replace(self.sent.get() + 1);
        let call = match &self.target {
            Target::Read { calls, .. } => in_turn(calls, index).expect("checked when it was prepared").clone(),
            Target::Create(mold) => {
                let cast = mold.cast(index)?.remove(0);
                site.created
                    .intend(&mold.resources[0], mold.namespace(index), &cast.name, cast.body)?
                    .accept(self.accept)
            }
        };
        let call = call.acting_as(identity);
        if matches!(self.target, Target::Read { paged: true, .. }) {
            return Box::pin(all_pages(client, call)).await;
        }
        client.send(call).await?.discard().await.map(drop)
    }
}

async fn all_pages(client: &Client, call: Call) -> Result<(), Failure> {
    let mut next = None;
    loop {
        let page = client.fetch(call.clone().query_if("continue", next)).await?;
        let token = continue_token(&page).context("a page has no list metadata").map_err(Failure::malformed)?;
        if token.is_empty() {
            return Ok(());
        }
        next = Some(token);
    }
}

fn continue_token(page: &[u8]) -> Option<String> {
    use prost::Message;

    /// `runtime.Unknown`, which wraps every protobuf answer.
    #[derive(Message)]
    struct Envelope {
        #[prost(message, tag = "2")]
        list: Option<List>,
    }
    #[derive(Message)]
    struct List {
        #[prost(message, tag = "1")]
        metadata: Option<ListMeta>,
    }
    #[derive(Message)]
    struct ListMeta {
        #[prost(string, tag = "3")]
        next: String,
    }
    match page.strip_prefix(b"k8s\0") {
        Some(protobuf) => Some(Envelope::decode(protobuf).ok()?.list?.metadata?.next),
        None => Some(serde_json::from_slice::<Page<'_>>(page).ok()?.metadata.next),
    }
}
