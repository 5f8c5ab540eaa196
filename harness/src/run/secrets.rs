//! Keeps credentials that a scenario was given out of its stored results.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    results::record,
    scenario::{controller::split_flag, spec::Scenario},
};

const HIDDEN: &str = "(hidden)";

/// Whether a parameter's, flag's or variable's name says that its value is a credential.
fn is_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    let last_word = name.rsplit(['.', '-', '_']).next().unwrap_or_default();
    ["token", "secret", "password", "passwd", "credential", "credentials", "apikey"]
        .iter()
        .any(|word| last_word.ends_with(word))
        || (last_word == "key" && name.len() > last_word.len())
}

/// Hides such values, wherever else they were filled in too, and the data of Secrets.
pub fn hide(scenario: &mut Value) {
    let mut secrets = Vec::new();
    each_entry(scenario, &mut |name, value| {
        secrets.extend(value.as_str().filter(|_| is_secret(name)).map(str::to_owned));
        secrets.extend(value.as_array().filter(|_| name == "args").into_iter().flat_map(|args| secret_arguments(args)));
    });
    secrets.retain(|secret| secret.len() >= 4);
    each_entry(scenario, &mut |_, value| match value {
        Value::String(text) => secrets.iter().for_each(|secret| *text = text.replace(secret, HIDDEN)),
        Value::Object(manifest) if manifest.get("kind").is_some_and(|kind| kind == "Secret") => {
            manifest.retain(|key, _| key != "data" && key != "stringData");
        }
        _ => {}
    });
}

/// The values of `--token=VALUE` and `--token VALUE`.
fn secret_arguments(args: &[Value]) -> impl Iterator<Item = String> {
    args.iter().enumerate().filter_map(|(at, arg)| {
        let (_, value) = split_flag(arg.as_str()?).filter(|(name, _)| is_secret(name))?;
        value.or_else(|| args.get(at + 1)?.as_str().filter(|next| !next.starts_with('-'))).map(str::to_owned)
    })
}

/// The components, without the scenario's credentials in their command lines.
pub fn hidden_in(mut components: Vec<record::Component>, scenario: &Scenario) -> Result<Vec<record::Component>> {
    for component in &mut components {
        let mut together = json!([component.flags, scenario.params, scenario.controllers]);
        hide(&mut together);
        component.flags = serde_json::from_value(together[0].take())?;
    }
    Ok(components)
}

pub fn hidden_from(mut variant: record::Variant) -> record::Variant {
    variant.keys.iter_mut().filter(|(key, _)| is_secret(key)).for_each(|(_, value)| HIDDEN.clone_into(value));
    variant
}

fn each_entry(value: &mut Value, visit: &mut impl FnMut(&str, &mut Value)) {
    let entries: Vec<(&str, &mut Value)> = match value {
        Value::Array(items) => items.iter_mut().map(|item| ("", item)).collect(),
        Value::Object(entries) => entries.iter_mut().map(|(name, inner)| (name.as_str(), inner)).collect(),
        _ => return,
    };
    for (name, inner) in entries {
        visit(name, inner);
        each_entry(inner, visit);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_is_hidden_wherever_it_went() {
        let mut scenario = json!({
            "params": { "apiToken": "hunter2", "pods": "many" },
            "env": { "AWS_SECRET_ACCESS_KEY": "abcd" },
            "run": ["curl", "--header=Bearer hunter2"],
            "args": ["--db-password=sesame", "--token", "t0ken", "--qps=1000"],
            "template": { "kind": "Secret", "stringData": { "a": "b" }, "tolerations": [{ "key": "zone" }] },
        });
        hide(&mut scenario);
        let expected = json!({
            "params": { "apiToken": HIDDEN, "pods": "many" },
            "env": { "AWS_SECRET_ACCESS_KEY": HIDDEN },
            "run": ["curl", "--header=Bearer (hidden)"],
            "args": ["--db-password=(hidden)", "--token", HIDDEN, "--qps=1000"],
            "template": { "kind": "Secret", "tolerations": [{ "key": "zone" }] },
        });
        assert_eq!(scenario, expected);
    }
}
