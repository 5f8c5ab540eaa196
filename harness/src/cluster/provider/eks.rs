//! EKS, through eksctl.

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use super::{Dialect, Order, Tool, Words};

const POOL: &str = "pool";
const TIMEOUT: &str = "60m";

pub struct Eks;

fn words(fixed: &str, order: &Order) -> Words {
    Words::new(fixed).flag("region", &order.location).flag_if("profile", order.account.as_ref())
}

/// `--nodes` must lie within these.
fn sized(words: Words, order: &Order, size: u32) -> Words {
    words.flag("nodes", size).flag("nodes-min", 1).flag("nodes-max", order.largest).flag("timeout", TIMEOUT)
}

impl Dialect for Eks {
    fn program(&self) -> &'static str {
        "eksctl"
    }

    fn help(&self) -> [&'static str; 2] {
        ["https://eksctl.io", "log in with `aws sso login` or `aws configure`, or name a profile with --account"]
    }

    fn defaults(&self) -> [&'static str; 2] {
        ["us-west-2", "m5.large"]
    }

    fn whoami(&self, order: &Order) -> Words {
        words("get cluster", order).flag("output", "json")
    }

    fn current_account(&self, _: &str) -> Option<String> {
        std::env::var("AWS_PROFILE").ok()
    }

    fn create(&self, order: &Order, tags: &[String], kubeconfig: &str) -> Vec<Words> {
        let cluster = words("create cluster", order).flag("name", &order.name).flag("version", &order.version);
        let pool = cluster.flag("nodegroup-name", POOL).flag("node-type", &order.machine_type);
        vec![sized(pool, order, order.size).flag("tags", tags.join(",")).flag("kubeconfig", kubeconfig)]
    }

    fn credentials(&self, order: &Order, kubeconfig: &str) -> Words {
        words("utils write-kubeconfig", order).flag("cluster", &order.name).flag("kubeconfig", kubeconfig)
    }

    fn resize(&self, order: &Order, size: u32) -> Option<Words> {
        let pool = words("scale nodegroup", order).flag("cluster", &order.name).flag("name", POOL);
        Some(sized(pool, order, size).and(["--wait"]))
    }

    /// A leftover disruption budget would block a drain by eviction. `--force` reaches the stack of a failed create.
    fn delete(&self, order: &Order) -> Words {
        let cluster = words("delete cluster", order).flag("name", &order.name);
        cluster.and(["--wait", "--disable-nodegroup-eviction"]).and(order.half_made.then_some("--force"))
    }

    /// Without `--force` it fails earlier, on AWS's own answer.
    fn not_found(&self, order: &Order) -> Option<String> {
        let name = &order.name;
        Some(if order.half_made {
            format!("cluster \"{name}\" does not exist")
        } else {
            format!("No cluster found for name: {name}")
        })
    }

    fn list<'a>(&'a self, tool: &'a Tool, place: &'a Order) -> LocalBoxFuture<'a, Result<Vec<Order>>> {
        Box::pin(async move {
            let (all, mut found) = (tool.ask_list(&self.whoami(place)).await?, Vec::new());
            // The list has no tags.
            for name in all.iter().filter_map(|cluster| cluster["Name"].as_str()).filter(|name| name.starts_with("pb-"))
            {
                let described = tool.ask_list(&self.whoami(place).flag("name", name)).await?;
                found.extend(described.first().and_then(|cluster| place.tagged(&cluster["Name"], &cluster["Tags"])));
            }
            Ok(found)
        })
    }
}
