//! kind and the clouds, against stand-in CLIs that hand back a real control plane.

use std::{fs, os::unix::fs::symlink, process::Command};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    stand_ins::kubelet::{IDLE, Kubelet},
    support::{Background, Bench, Cluster, assert_mentions, expect_exit, in_repository, kubectl_binary, script},
};

/// Each with its CLI, and the start of its delete.
const CLOUDS: [(&str, &str, &str); 3] = [
    ("eks", "eksctl", "eksctl delete cluster"),
    ("gke", "gcloud", "gcloud container clusters delete"),
    ("aks", "az", "az group delete"),
];
const IDLING: &str =
    "{ name: idling, params: { for: 10ms }, phases: [{ name: wait, workloads: [idle: { duration: '{{ for }}' }] }] }";

struct Account(Bench);

impl Account {
    fn new(cluster: &Cluster) -> Self {
        let bench = Bench::new();
        fs::create_dir(bench.path("bin")).unwrap();
        for program in ["kind", "docker", "eksctl", "gcloud", "az"] {
            symlink(in_repository("harness/tests/providers/cli.sh"), bench.path("bin").join(program)).unwrap();
        }
        script(
            &bench.path("kubectl"),
            &format!("exec {} --kubeconfig cluster.json --cache-dir cache \"$@\"", kubectl_binary().display()),
        );
        let ready = json!({ "conditions": [{ "type": "Ready", "status": "True" }] });
        let node =
            json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": "real-NUMBER" }, "status": ready });
        bench.write("cluster.json", cluster.config().to_string()).write("node.json", node.to_string());
        bench.write("clusters.json", "[]").write("s.yaml", IDLING).write("calls", "");
        Self(bench)
    }

    /// Nothing else is on its `PATH` but the system's own tools.
    fn command(&self, arguments: &str) -> Command {
        let _ = fs::remove_dir_all(self.0.path("out"));
        let mut command = self.0.command(arguments);
        command.env("PATH", format!("{}:/usr/bin:/bin", self.0.path("bin").display())).env_remove("AWS_PROFILE");
        command.env("STAND_IN", self.0.path("")).env("PLANEBENCH_STATE", self.0.path("state"));
        command
    }

    #[track_caller]
    fn expect(&self, code: i32, arguments: &str) -> String {
        expect_exit(code, &mut self.command(arguments))
    }

    /// Since the last time.
    fn calls(&self) -> String {
        let calls = fs::read_to_string(self.0.path("calls")).unwrap();
        self.0.write("calls", "");
        calls
    }

    fn with<T>(&self, file: &str, content: &str, then: impl FnOnce() -> T) -> T {
        self.0.write(file, content);
        let outcome = then();
        fs::remove_file(self.0.path(file)).unwrap();
        outcome
    }

    fn ledger(&self) -> usize {
        fs::read_dir(self.0.path("state/made")).into_iter().flatten().count()
    }
}

#[test]
fn a_cloud_cluster_is_recorded_tagged_resized_reset_and_deleted() {
    let cluster = Cluster::up(
        "--without scheduler --without controller-manager --set apiserver.flags.disable-admission-plugins=TaintNodesByCondition",
    );
    let scenario = "
name: growing
cloud: { size: 1, machine-type: big }
phases: [{ name: grow, workloads: [node-pool: { name: node, add: 2 }] }]
";
    for (provider, _, delete) in CLOUDS {
        let account = Account::new(&cluster);
        cluster.kubectl("delete nodes --all");
        cluster.create(fs::read_to_string(account.0.path("node.json")).unwrap().replace("NUMBER", "1"));
        account.0.write("s.yaml", scenario);
        let run = format!("run s.yaml --provider {provider} --repeats 2 --cluster-version 1.33 --out out");
        assert_mentions(&account.expect(2, &run), &["1 × big, growing to 3", "costs money", "add --yes"]);
        assert_eq!(account.calls(), "");

        account.expect(0, &format!("{run} --yes"));
        let (calls, results) = (account.calls(), account.0.results());
        let ready: Vec<_> =
            results.summary.iter().filter(|row| row.phase == "all" && row.metric == "node_ready_p99").collect();
        assert!(
            ready.len() == 2
                && ready.iter().all(|row| row.samples == 2)
                && !results.run.metrics["node_ready_p99"].simulated
        );
        let id = results.run.id;
        assert_mentions(&calls, &[&format!("planebench-run={id}"), " 1.33", " big"]);
        assert_eq!(
            calls.lines().filter(|call| call.contains(" scale ") || call.contains(" resize ")).count(),
            3,
            "{calls}"
        );
        assert!(calls.lines().last().unwrap().starts_with(delete) && calls.matches(delete).count() == 1, "{calls}");
        assert_mentions(&fs::read_to_string(account.0.path("recorded")).unwrap(), &[&format!("pb-{id}.json")]);
        assert!(
            fs::read_to_string(account.0.path("kubeconfigs"))
                .unwrap()
                .lines()
                .all(|it| it.contains("planebench-private-"))
        );
        assert_eq!(account.ledger(), 0);
    }
    let plan = Account::new(&cluster).expect(0, "check node-scale --provider gke --set real=true --set nodes=3");
    assert_mentions(&plan, &["add 3 real nodes", "remove 3 real nodes", "growing to 5", "only through --prometheus"]);
}

#[test]
fn a_cloud_cluster_goes_on_every_way_out_or_the_last_lines_say_how() {
    let cluster = Cluster::up("--without scheduler --without controller-manager");
    for (provider, program, delete) in CLOUDS {
        let (account, run) = (Account::new(&cluster), format!("run s.yaml --provider {provider} --yes --out out"));
        assert_mentions(
            &expect_exit(2, account.command(&run).env("PATH", "/nonexistent")),
            &[&format!("needs `{program}`")],
        );
        assert_mentions(
            &account.with("login", "token expired", || account.expect(2, &run)),
            &["token expired", "Next: log in"],
        );
        assert!(!account.calls().contains("create"));
        assert_mentions(
            &account.with("create", "Quota 'CPUS' exceeded", || account.expect(3, &run)),
            &["Quota 'CPUS'", "over a quota"],
        );
        assert_mentions(&account.calls(), &[delete]);

        account.with("slow", "", || {
            let mut creating = Background::start(&mut account.command(&run));
            creating.until("the create starts", || {
                fs::read_to_string(account.0.path("calls")).unwrap().contains(" create ")
            });
            creating.signal(Signal::INT);
            creating.finish(130);
        });
        assert!(account.calls().contains(delete) && account.ledger() == 0);

        let printed = account.with("delete", "Error: access denied", || account.expect(3, &run));
        let last: Vec<_> = printed.lines().rev().take(2).collect();
        assert!(last[1].contains("still costing money") && last[0].contains(delete), "{printed}");
        assert!(account.0.results().run.trials[0].counts() && account.ledger() == 1);
        account.calls();
        assert_mentions(
            &account.expect(0, "cleanup --dry-run"),
            &[&format!("would remove: the {provider} cluster pb-")],
        );
        assert_eq!(account.calls(), "");
        assert_mentions(
            &account.with("delete", "Error: profile \"x\" does not exist", || account.expect(3, "cleanup --yes")),
            &["still costing money"],
        );
        account.expect(0, "cleanup --yes");
        assert!(account.calls().contains(delete) && account.ledger() == 0);

        let mut live = Background::start(
            &mut account.command(&format!("run s.yaml --set for=10m --provider {provider} --yes --out live")),
        );
        live.until_printed("trial 1");
        let id = planebench::results::store::Results::open(account.0.path("live")).unwrap().run.id;
        let (elsewhere, tags) = (Account::new(&cluster), json!({ "planebench-run": id, "planebench-created": "1" }));
        let listed = |name: String| json!({ "Name": name, "name": name, "location": "here-a", "Tags": tags, "tags": tags, "resourceLabels": tags });
        elsewhere
            .0
            .write("clusters.json", json!([listed(format!("pb-{id}")), listed("production".into())]).to_string());
        let cleanup = format!("cleanup --provider {provider} --yes");
        for machine in [&account, &elsewhere] {
            assert_mentions(&machine.expect(0, &cleanup), &["whose run is live"]);
            assert!(!machine.calls().contains(delete));
        }
        live.signal(Signal::KILL);
        cluster.kubectl(&format!("get lease pb-{id}"));
        for lease in cluster.kubectl("get leases -o jsonpath={..holderIdentity}").split(' ') {
            cluster.age_lease(lease);
        }
        elsewhere.expect(0, &cleanup);
        let calls = elsewhere.calls();
        assert!(calls.matches(delete).count() == 1 && !calls.contains("production"), "{calls}");
    }
}

#[test]
fn kind_gets_each_variants_node_image_flags_and_component_images() {
    let cluster = Cluster::up("--without scheduler --without controller-manager");
    let (kubelet, account) = (Kubelet::join(&cluster, &[]), Account::new(&cluster));
    kubelet.swap_image("kube-controller-manager", IDLE);
    cluster.kubectl("-n kube-system create serviceaccount default");
    let run = |variant: &str| {
        format!("run s.yaml --provider kind --size 2 --out out --variant v:kubernetes=1.32.3 --variant v:{variant}")
    };
    let swapped =
        || fs::read_to_string(account.0.path("root/etc/kubernetes/manifests/kube-controller-manager.yaml")).unwrap();
    account
        .expect(0, &run("controller-manager=1.31.4 --variant v:controller-manager.flags.kube-api-qps=77 --repeats 2"));
    let calls = account.calls();
    assert_eq!(
        [calls.matches("--image kindest/node:v1.32.3").count(), calls.matches("kind delete cluster").count()],
        [2, 2]
    );
    assert_eq!(swapped(), "    image: registry.example:5000/kube-controller-manager:v1.31.4\n");
    let config: Value = serde_json::from_slice(&fs::read(account.0.path("kind.json")).unwrap()).unwrap();
    assert_eq!(config["nodes"], json!([{ "role": "control-plane" }, { "role": "worker" }]));
    assert_eq!(
        config["kubeadmConfigPatches"][0],
        r#"{"kind":"ClusterConfiguration","controllerManager":{"extraArgs":{"kube-api-qps":"77"}}}"#
    );

    account.expect(0, &run("controller-manager.image=mine/kcm:dev --variant v:kubernetes.image=mine/node:dev"));
    assert_mentions(&account.calls(), &["--image mine/node:dev", "kind load docker-image mine/kcm:dev"]);
    assert_eq!(swapped(), "    image: mine/kcm:dev\n");
    for (variant, refusal) in [
        ("scheduler=./kube-scheduler", "runs from an image"),
        ("scheduler.image=a#b", "is not an image"),
        ("scheduler=1.29.4", "skew"),
    ] {
        assert_mentions(&account.expect(2, &run(variant)), &[refusal]);
    }
    assert_eq!((account.calls(), account.ledger()), (String::new(), 0));
}
