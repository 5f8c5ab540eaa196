#!/usr/bin/env python3
"""CPU and memory for each pod's life: planebench with its simulator, beside ClusterLoader2 with kwok.

Each run gets a fresh control plane, makes the nodes, creates the pods at a steady rate and times each until it runs.
"""

import argparse
import csv
import os
import signal
from pathlib import Path

from common import HEADER, POD, Cluster, Cost, Timed, cluster, print_medians, program

UNTHROTTLED = [
    f"--set={component}.flags.kube-api-{limit}=1000"
    for component in ("scheduler", "controller-manager")
    for limit in ("qps", "burst")
]
KWOK_STAGES = [
    "node/fast/node-initialize",
    "node/heartbeat-with-lease/node-heartbeat-with-lease",
    "pod/fast/pod-ready",
    "pod/fast/pod-complete",
    "pod/fast/pod-delete",
]


def planebench(target: Cluster, options: argparse.Namespace) -> Cost:
    template = {"apiVersion": "v1", "kind": "Pod", "spec": POD}
    pods = {"name": "pod", "count": options.pods, "rate": options.rate, "template": template}
    phases = [{"name": "fill", "workloads": [{"objects": pods}]}]
    scenario = target.write("pods.yaml", {"name": "pods", "nodes": {"count": options.nodes}, "phases": phases})
    named = ["--kubeconfig", target.kubeconfig, "--yes", "--keep", "--allow=simulated-nodes"]
    cost = Timed([options.planebench, "run", scenario, *named, f"--out={target.folder}/out"], target.folder).wait()
    with (target.folder / "out/summary.csv").open() as summary:
        ready = next(row for row in csv.DictReader(summary) if row["metric"] == "pod_ready_p99")
    if int(ready["samples"]) != options.pods or ready["qualifier"]:
        raise SystemExit(f"planebench has no exact sample for every pod: {ready}")
    return cost


def clusterloader2(target: Cluster, options: argparse.Namespace) -> Cost:
    stages = [f"--config={options.kwok_stages}/{stage}.yaml" for stage in KWOK_STAGES]
    manage = ["--manage-all-nodes=true", "--node-lease-duration-seconds=40"]
    kwok = Timed([options.kwok, f"--kubeconfig={target.kubeconfig}", *manage, *stages], target.folder)
    try:
        size = {"cpu": "32", "memory": "256Gi", "pods": "110"}
        node = {"apiVersion": "v1", "kind": "Node", "status": {"capacity": size, "allocatable": size}}
        nodes = [{**node, "metadata": {"name": f"node-{number}"}} for number in range(options.nodes)]
        target.kubectl(
            "create", "--validate=false", "-f", "-", manifest={"apiVersion": "v1", "kind": "List", "items": nodes}
        )
        target.kubectl("wait", "--for=condition=Ready", "nodes", "--all")
        local = ["--provider=local", "--masterip=127.0.0.1", "--master-internal-ip=127.0.0.1", "--mastername=none"]
        lean = ["--enable-exec-service=false", "--k8s-clients-number=10", "--port=0"]
        files = [f"--kubeconfig={target.kubeconfig}", f"--testconfig={test_config(target, options)}", "--report-dir=."]
        cost = Timed([options.clusterloader2, *local, *lean, *files], target.folder).wait()
    finally:
        # GNU time ignores this signal, and goes on to report.
        os.killpg(kwok.process.pid, signal.SIGINT)
    return cost + kwok.wait(must_succeed=False)


def test_config(target: Cluster, options: argparse.Namespace) -> str:
    metadata = {"name": "{{.Name}}", "labels": {"group": "load"}}
    pod = target.write("pod.yaml", {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": POD})

    def measurement(method: str, **params: object) -> object:
        return {"measurements": [{"Identifier": method, "Method": method, "Params": params}]}

    bundle = [{"basename": "pod", "objectTemplatePath": Path(pod).name}]
    phase = {"namespaceRange": {"min": 1, "max": 1}, "replicasPerNamespace": options.pods, "tuningSet": "paced"}
    config = {
        "name": "pods",
        "namespace": {"number": 1, "deleteAutomanagedNamespaces": False},
        "tuningSets": [{"name": "paced", "qpsLoad": {"qps": options.rate}}],
        "steps": [
            measurement("PodStartupLatency", action="start", labelSelector="group=load", threshold="1h"),
            {"phases": [{**phase, "objectBundle": bundle}]},
            measurement("WaitForRunningPods", desiredPodCount=options.pods, labelSelector="group=load", timeout="2m"),
            measurement("PodStartupLatency", action="gather"),
        ],
    }
    return target.write("test.yaml", config)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for binary in ("planebench", "kubectl", "clusterloader2", "kwok"):
        parser.add_argument(f"--{binary}", type=program, required=True)
    parser.add_argument("--kwok-stages", type=program, required=True, help="kustomize/stage in kwok's source")
    for size, default in {"pods": 8000, "rate": 150, "nodes": 100, "rounds": 3}.items():
        parser.add_argument(f"--{size}", type=int, default=default)
    options = parser.parse_args()
    clients = [("planebench", planebench), ("ClusterLoader2 + kwok", clusterloader2)]
    costs: dict[str, list[Cost]] = {}
    for turn in range(options.rounds):
        for name, run in clients[:: -1 if turn % 2 else 1]:
            with cluster(options.planebench, options.kubectl, *UNTHROTTLED) as target:
                costs.setdefault(name, []).append(run(target, options).per(options.pods))
    print(HEADER)
    print_medians(f"{options.pods} pods at {options.rate}/s", costs)


if __name__ == "__main__":
    main()
