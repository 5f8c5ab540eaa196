//! What an operator ships, made fit for a control plane that has no nodes and no cluster network.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexSet;
use serde_json::{Value, json};

use crate::{
    api::{accounts::Account, object::TRIAL_LABEL},
    engine::rewrites,
    input::{
        git::{Repository, short_id},
        manifest::{self, CRD, kind, name},
        read_text, to_text,
        yaml::{self, Dialect},
    },
    model::{redact, text::suggest},
    ownership::create_record::Owner,
};

/// The kinds that would run the operator a second time, or route requests to a pod that does not exist.
const NEED_PODS: [&str; 6] = ["Deployment", "StatefulSet", "DaemonSet", "Job", "Pod", "APIService"];
/// Add-ons that operators' manifests take for granted.
const ADD_ONS: [&str; 2] = ["cert-manager.io", "monitoring.coreos.com"];
const OWN_NAMESPACE: &str = "planebench-controllers";

#[derive(Clone, Debug, Default)]
pub struct Manifests {
    /// The objects to install first, in an order in which they can be created.
    pub before_start: Vec<Value>,
    /// Objects of its own kinds, which may have to pass its webhooks.
    pub once_ready: Vec<Value>,
    left_out: IndexSet<String>,
    /// The API groups of its CRDs.
    own_groups: Vec<String>,
    /// A CRD has lost its conversion webhook.
    drops_conversion: bool,
    /// The first two objects are an account and its binding, which planebench has added.
    adds_account: bool,
}

/// Returns the objects in a file, or in the files of a folder.
pub fn read(path: &Path) -> Result<Vec<Value>> {
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    }
    read_files(path, files, "", read_text)
}

/// Returns the objects that a commit has at `path`, unless it has nothing there.
pub fn read_at(repository: &Repository, commit: &str, path: &Path) -> Result<Option<Vec<Value>>> {
    let Some(path) = repository.inside(path) else { return Ok(None) };
    let files = repository.files(commit, &path)?;
    let prefix = format!("{}:", short_id(commit));
    let text = |file: &Path| to_text(repository.read(commit, file)?, &format!("{prefix}{}", file.display()));
    (!files.is_empty()).then(|| read_files(&path, files, &prefix, text)).transpose()
}

/// Reads `files`, which are `path` itself or what lies in it. Errors put `prefix` before a file's name.
fn read_files(
    path: &Path,
    mut files: Vec<PathBuf>,
    prefix: &str,
    text: impl Fn(&Path) -> Result<String>,
) -> Result<Vec<Value>> {
    let shown = |file: &Path| format!("{prefix}{}", file.display());
    ensure!(
        !files.contains(&path.join("kustomization.yaml")),
        "{} is a kustomization; render it with `kubectl kustomize`, and give the result",
        shown(path)
    );
    files.retain(|file| {
        file == path || file.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json")
    });
    files.sort();
    let mut objects = Vec::new();
    for file in &files {
        for (number, document) in (1..).zip(documents(&text(file)?, &shown(file))?) {
            objects.extend(objects_in(document).with_context(|| format!("{}, document {number}", shown(file)))?);
        }
    }
    ensure!(!objects.is_empty(), "{} holds no manifest", shown(path));
    Ok(objects)
}

/// Returns the documents in the text of the file called `name`.
pub fn documents(text: &str, name: &str) -> Result<Vec<Value>> {
    yaml::documents(text, Dialect::Manifest).map_err(|error| anyhow!("{name}:{}: {error}", error.line))
}

/// Returns the objects in a document, each of which is well-formed and has a name.
pub fn objects_in(document: Value) -> Result<Vec<Value>> {
    let objects = manifest::flatten(document);
    for object in &objects {
        // A CRD holds no credential, and its descriptions would make plain words look like one.
        if kind(object) != CRD {
            redact::register_document(object);
        }
        let whole = ["/apiVersion", "/kind", "/metadata/name"].map(|key| object.pointer(key).and_then(Value::as_str));
        ensure!(whole.iter().all(Option::is_some), "an object needs `apiVersion`, `kind` and `metadata.name`");
        manifest::check(object).map_err(|problem| anyhow!("the {} {} {problem}", kind(object), name(object)))?;
    }
    Ok(objects)
}

pub fn group(object: &Value) -> &str {
    object["apiVersion"].as_str().and_then(|version| version.split_once('/')).map_or("", |(group, _)| group)
}

pub fn is_webhook_configuration(object: &Value) -> bool {
    matches!(kind(object), "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration")
}

fn converts_by_webhook(object: &Value) -> bool {
    kind(object) == CRD && object["spec"]["conversion"]["strategy"] == "Webhook"
}

impl Manifests {
    pub fn new(objects: Vec<Value>, with_webhooks: bool) -> Self {
        let crds = objects.iter().filter(|object| kind(object) == CRD);
        let own_groups: Vec<String> = crds.filter_map(|crd| Some(crd["spec"]["group"].as_str()?.to_owned())).collect();
        let mut sorted = Self::default();
        for mut object in objects {
            if own_groups.iter().any(|own| own == group(&object)) {
                sorted.once_ready.push(object);
            } else if NEED_PODS.contains(&kind(&object))
                || ADD_ONS.contains(&group(&object))
                || (is_webhook_configuration(&object) && !with_webhooks)
            {
                sorted.left_out.insert(kind(&object).to_owned());
            } else {
                if converts_by_webhook(&object) && !with_webhooks {
                    object["spec"]["conversion"] = json!({ "strategy": "None" });
                    sorted.drops_conversion = true;
                }
                sorted.before_start.push(object);
            }
        }
        sorted.before_start.sort_by_key(|object| (kind(object) != "Namespace", is_webhook_configuration(object)));
        Self { own_groups, ..sorted }
    }

    /// Leaves out the objects that an earlier controller installs from the same manifests.
    ///
    /// A CRD that has lost its conversion webhook here keeps the earlier one's.
    pub fn leave_to(&mut self, earlier: &Self) {
        let own = if self.adds_account { 2 } else { 0 };
        let is_installed = |object: &Value| {
            earlier.before_start.iter().any(|other| {
                other == object
                    || (self.drops_conversion && converts_by_webhook(other) && other["metadata"] == object["metadata"])
            })
        };
        let rest: Vec<_> = self.before_start.drain(own..).filter(|object| !is_installed(object)).collect();
        self.before_start.extend(rest);
        self.once_ready.retain(|object| !earlier.once_ready.contains(object));
    }

    /// An object as it is installed. `webhook` gives the `clientConfig` for a path, and `trial` is given among other tenants.
    pub fn as_installed(&self, object: &Value, webhook: impl Fn(&str) -> Value, trial: Option<&str>) -> Value {
        let mut object = object.clone();
        redirect_webhooks(&mut object, webhook);
        if let Some(trial) = trial {
            self.confine_webhooks(&mut object, trial);
        }
        object
    }

    /// The plan's lines on what is changed in its objects.
    pub fn rewrites(&self, controller: &str, own_cluster: bool) -> Vec<String> {
        let describe = |written: &Value| {
            let mut sent = self.as_installed(written, |_| "ours".into(), (!own_cluster).then_some("TRIAL"));
            drop_saved_metadata(&mut sent);
            // It is sent in the request's path.
            sent["metadata"]["namespace"] = written["metadata"]["namespace"].clone();
            rewrites::describe(&format!("the {} of {controller}", kind(written)), written, &sent)
        };
        let unconverted =
            self.drops_conversion.then(|| format!("in the {CRD} of {controller}, planebench replaces spec.conversion"));
        let labelled = (!own_cluster)
            .then(|| format!("in every object of {controller}, planebench sets metadata.labels.planebench/*"));
        self.before_start
            .iter()
            .chain(&self.once_ready)
            .filter_map(describe)
            .chain(unconverted)
            .chain(labelled)
            .collect()
    }

    /// Keeps its admission webhooks away from other tenants: they see only the trial's namespaces, and its own kinds.
    fn confine_webhooks(&self, object: &mut Value, trial: &str) {
        let webhooks =
            Some(object).filter(|it| is_webhook_configuration(it)).and_then(|it| it["webhooks"].as_array_mut());
        for webhook in webhooks.into_iter().flatten() {
            webhook["namespaceSelector"]["matchLabels"][TRIAL_LABEL] = trial.into();
            // That selector does not apply to cluster-scoped objects.
            for rule in webhook["rules"].as_array_mut().into_iter().flatten() {
                let mut groups = rule["apiGroups"].as_array().into_iter().flatten();
                if !groups.all(|group| self.own_groups.iter().any(|own| group == own)) {
                    rule["scope"] = "Namespaced".into();
                }
            }
        }
    }

    pub fn have_webhooks(&self) -> bool {
        self.before_start.iter().any(|object| is_webhook_configuration(object) || converts_by_webhook(object))
    }

    pub fn describe(&self) -> String {
        let installed = format!("with {} objects", self.before_start.len() + self.once_ready.len());
        let left_out: Vec<_> = self.left_out.iter().map(String::as_str).collect();
        if left_out.is_empty() { installed } else { format!("{installed} (left out: {})", left_out.join(", ")) }
    }

    /// The account that is asked for, or else the obvious one. Where there is none, it adds one.
    pub fn choose_account(&mut self, controller: &str, asked: Option<&str>) -> Result<Account> {
        let (asked_namespace, _) = asked.and_then(|asked| asked.split_once('/')).unwrap_or(("default", ""));
        let accounts = self.before_start.iter().filter(|object| kind(object) == "ServiceAccount").map(|object| {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or(asked_namespace);
            Account { namespace: namespace.to_owned(), name: name(object).to_owned() }
        });
        let accounts: Vec<_> = accounts.collect();
        let known: Vec<_> = accounts.iter().map(ToString::to_string).collect();
        match (asked, &accounts[..]) {
            (Some(asked), _) => {
                let missing = || format!("the manifests have no ServiceAccount {asked}; {}", suggest(asked, &known));
                accounts.iter().find(|account| account.to_string() == asked).cloned().with_context(missing)
            }
            (None, [only]) => Ok(only.clone()),
            (None, []) => Ok(self.add_admin(&controller.replace('_', "-"))),
            (None, _) => bail!("say which ServiceAccount it runs as: {}", known.join(", ")),
        }
    }

    fn add_admin(&mut self, name: &str) -> Account {
        let account = Account { namespace: OWN_NAMESPACE.to_owned(), name: name.to_owned() };
        self.before_start.splice(..0, account.as_admin());
        self.adds_account = true;
        account
    }

    /// Moves an account that planebench has added into a namespace of the trial's own, since runs share nothing.
    pub fn move_added_account(&mut self, account: &mut Account, owner: &Owner) {
        if self.adds_account {
            account.namespace = owner.name("controllers");
            self.before_start.splice(..2, account.as_admin());
        }
    }
}

/// The rest of a saved object's metadata belongs to the cluster that it came from.
pub fn drop_saved_metadata(object: &mut Value) {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|key, _| ["name", "labels", "annotations", "finalizers"].contains(&key.as_str()));
    }
}

/// Gives each of an object's webhooks the `clientConfig` for the path that it had.
fn redirect_webhooks(object: &mut Value, config_for: impl Fn(&str) -> Value) {
    let webhooks: Vec<&mut Value> = if is_webhook_configuration(object) {
        object["webhooks"].as_array_mut().into_iter().flatten().collect()
    } else if converts_by_webhook(object) {
        object.pointer_mut("/spec/conversion/webhook").into_iter().collect()
    } else {
        Vec::new()
    };
    for client in webhooks.into_iter().filter_map(|webhook| webhook.get_mut("clientConfig")) {
        let url = client["url"].as_str().and_then(|url| url.parse::<http::Uri>().ok());
        let path = client["service"]["path"].as_str().or(url.as_ref().map(http::Uri::path)).unwrap_or_default();
        *client = config_for(&format!("/{}", path.trim_start_matches('/')));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_webhook_is_left_pointing_elsewhere() {
        let mut object = json!({ "kind": "MutatingWebhookConfiguration", "webhooks": [
            { "clientConfig": { "service": { "name": "s", "namespace": "n", "path": "/a", "port": 443 } } },
            { "clientConfig": { "url": "https://hooks.example:8443/b/c", "caBundle": "old" } },
            { "clientConfig": { "service": { "name": "s", "namespace": "n" } } },
        ]});
        redirect_webhooks(
            &mut object,
            |path| json!({ "url": format!("https://127.0.0.1:1{path}"), "caBundle": "new" }),
        );
        let expected = ["a", "b/c", ""]
            .map(|path| json!({ "clientConfig": { "url": format!("https://127.0.0.1:1/{path}"), "caBundle": "new" } }));
        assert_eq!(object["webhooks"], json!(expected));
    }
}
