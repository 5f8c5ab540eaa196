//! Changes a controller's flags and configuration file so that it runs alone, on free ports, with the trial's certificate.

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use crate::{
    cluster::controller::{
        arguments::split_flag,
        spec::{HEALTH, METRICS, PPROF, WEBHOOK},
    },
    import::text::yaml,
    input::yaml::{Dialect, documents},
    model::values::metric_name,
};

/// The ends of the names of flags that say where to listen.
const ADDRESS_ENDINGS: [&str; 3] = ["-address", "-addr", "-port"];

/// What to do with a flag.
pub enum Change {
    Set(String),
    /// The flag says where to listen for the port with this name.
    Listen(String),
    Remove,
}

/// Returns what to do with a flag that the program is known to have, if anything.
///
/// `value` is what the manifests give it. `ports` are those that they show, by planebench's names for them.
pub fn change(flag: &str, value: Option<&str>, ports: &IndexMap<&str, u64>) -> Option<Change> {
    let has = |words: &[&str]| words.iter().any(|word| flag.contains(word));
    let serves_webhooks = ports.contains_key(WEBHOOK);
    let set = |value: &str| Some(Change::Set(value.to_owned()));
    let is_address = ADDRESS_ENDINGS.iter().any(|ending| flag.ends_with(ending)) || flag == "port";
    let number = value.filter(|_| is_address).and_then(|value| value.rsplit(':').next()?.parse::<u64>().ok());
    let is_listened_on = |value: &str| {
        value.rsplit_once(':').is_none_or(|(host, _)| ["", "0.0.0.0", "127.0.0.1", "localhost", "[::]"].contains(&host))
    };
    let listen = |name: &str| Some(Change::Listen(name.to_owned()));
    match flag {
        "kubeconfig" => set("$(KUBECONFIG)"),
        // A rate limit changes how long a round takes, and not what the controller spends.
        "kube-api-qps" | "kube-api-burst" => set("500"),
        "leader-elect" | "enable-leader-election" | "leader-election" => set("false"),
        // These make certificates of their own, or read some that no pod would mount here.
        _ if has(&["dynamic-serving", "metrics-cert-", "metrics-tls-cert", "metrics-tls-private"]) => {
            value.map(|_| Change::Remove)
        }
        "tls-cert-file" if serves_webhooks => set("$(CERT_DIR)/tls.crt"),
        "tls-private-key-file" | "tls-key-file" if serves_webhooks => set("$(CERT_DIR)/tls.key"),
        "webhook-cert-path" | "webhook-cert-dir" | "cert-dir" if serves_webhooks => set("$(CERT_DIR)"),
        _ if !is_address || value.is_some_and(|value| !is_listened_on(value)) => None,
        _ if let Some((name, _)) = ports.iter().find(|(_, port)| Some(**port) == number) => listen(name),
        _ if has(&["metrics"]) => listen(METRICS),
        _ if has(&["health", "probe"]) && ports.contains_key(HEALTH) => listen(HEALTH),
        _ if has(&["webhook", "secure-port"]) && serves_webhooks => listen(WEBHOOK),
        _ if has(&["pprof"]) && number > Some(0) => listen(PPROF),
        // Any other port is moved too, so that two variants can run side by side.
        _ if has(&["health", "probe"]) || (has(&["bind", "listen"]) && number > Some(0)) => listen(&metric_name(flag)),
        _ => None,
    }
}

/// Returns the value that makes a flag listen on a free port, in the form that its name or its present value shows.
pub fn address(flag: &str, value: Option<&str>, port: &str) -> String {
    let has_host = value.filter(|value| *value != "0").map_or(!flag.ends_with("port"), |value| value.contains(':'));
    format!("{}{{{{ port.{port} }}}}", if has_host { "127.0.0.1:" } else { "" })
}

/// A flag with its value, or any other word of a command line.
pub struct Argument<'a> {
    /// The flag's name and value, if it is one.
    pub flag: Option<(&'a str, &'a str)>,
    /// The one or two words that it was written as.
    pub words: &'a [String],
}

pub fn parse(args: &[String]) -> Vec<Argument<'_>> {
    let mut parsed = Vec::new();
    let mut rest = args;
    while let [first, others @ ..] = rest {
        let next = others.first().filter(|next| !next.starts_with('-'));
        let (flag, count) = match (split_flag(first), next) {
            (Some((name, None)), Some(value)) if !name.contains("leader-elect") || name.contains("election-") => {
                (Some((name, value.as_str())), 2)
            }
            (flag, _) => (flag.map(|(name, value)| (name, value.unwrap_or_default())), 1),
        };
        parsed.push(Argument { flag, words: &rest[..count] });
        rest = &rest[count..];
    }
    parsed
}

/// Rewrites a configuration file that follows controller-runtime's, as Kueue's does.
///
/// Returns nothing for any other file. Adds the ports that it moves to `moved`.
pub fn configure(text: &str, ports: &IndexMap<&str, u64>, moved: &mut IndexSet<String>) -> Result<Option<String>> {
    let Ok(Ok([mut config])) = documents(text, Dialect::Manifest).map(<[Value; 1]>::try_from) else { return Ok(None) };
    let is_known = ["Configuration", "ControllerManagerConfig", "ControllerManagerConfiguration"]
        .iter()
        .any(|kind| config["kind"] == *kind);
    if !is_known || !["leaderElection", "internalCertManagement", "health"].iter().any(|key| config[key].is_object()) {
        return Ok(None);
    }
    let mut patch = json!({ "leaderElection": { "leaderElect": false } });
    if config["internalCertManagement"].is_object() {
        patch["internalCertManagement"] = json!({ "enable": false });
    }
    // A number cannot be written as a template in JSON, so these stand for the ports until the text is made.
    let marker = |name: &str| format!("planebench-{name}-port");
    for (name, part) in [
        (METRICS, json!({ "bindAddress": format!("127.0.0.1:{}", marker(METRICS)) })),
        (HEALTH, json!({ "healthProbeBindAddress": format!("127.0.0.1:{}", marker(HEALTH)) })),
        (WEBHOOK, json!({ "host": "127.0.0.1", "port": marker(WEBHOOK), "certDir": null })),
    ] {
        if name == METRICS || ports.contains_key(name) {
            patch[name] = part;
            moved.insert(name.to_owned());
        }
    }
    json_patch::merge(&mut config, &patch);
    let text = crate::import::text::literal(&yaml(&config)?) + "\n";
    Ok(Some(moved.iter().fold(text, |text, name| text.replace(&marker(name), &format!("{{{{ port.{name} }}}}")))))
}
