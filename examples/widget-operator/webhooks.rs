//! An admission webhook that refuses an oversized Widget, and a conversion webhook for its two versions.

use serde_json::{Value, json};

const MAX_SIZE: u64 = 100;

pub fn review(path: &str, body: &[u8]) -> Option<String> {
    let review: Value = serde_json::from_slice(body).ok()?;
    let request = &review["request"];
    let mut response = match path {
        "/validate" => validate(&request["object"]),
        "/convert" => convert(request["objects"].as_array()?, request["desiredAPIVersion"].as_str()?),
        _ => return None,
    };
    response["uid"] = request["uid"].clone();
    Some(json!({ "apiVersion": review["apiVersion"], "kind": review["kind"], "response": response }).to_string())
}

fn validate(widget: &Value) -> Value {
    if widget["spec"]["size"].as_u64() <= Some(MAX_SIZE) {
        return json!({ "allowed": true });
    }
    json!({ "allowed": false, "status": { "message": format!("a Widget's size is at most {MAX_SIZE}") } })
}

/// `v1beta1` calls the size `count`.
fn convert(widgets: &[Value], version: &str) -> Value {
    let key = if version.ends_with("/v1") { "size" } else { "count" };
    let converted = widgets.iter().cloned().map(|mut widget| {
        let size = widget["spec"].get("size").unwrap_or(&widget["spec"]["count"]);
        widget["spec"] = json!({ key: size });
        widget["apiVersion"] = version.into();
        widget
    });
    json!({ "result": { "status": "Success" }, "convertedObjects": converted.collect::<Value>() })
}
