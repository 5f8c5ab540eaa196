#!/usr/bin/env python3
"""CPU for each request: planebench beside kperf, kube-burner and h2load, on one apiserver.

Every client is the admin, has 100 requests in flight at most, and is timed as a whole process.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass

from common import HEADER, POD, Cluster, Cost, Timed, cluster, print_medians, program

IN_FLIGHT = 100


@dataclass(frozen=True)
class Work:
    creates: bool
    count: int
    rate: int  # 0 is unpaced


WORK = {
    "get-unpaced": Work(creates=False, count=30_000, rate=0),
    "get-1000": Work(creates=False, count=10_000, rate=1000),
    "create-unpaced": Work(creates=True, count=10_000, rate=0),
    "create-400": Work(creates=True, count=4_000, rate=400),
}


def planebench(target: Cluster, work: Work) -> list[str]:
    what = ["verb=create", "kind=Pod"] if work.creates else ["verb=get", "kind=ConfigMap", "objects=1"]
    params = [*what, f"requests={work.count}", f"rate={work.rate}", f"concurrency={IN_FLIGHT}"]
    return ["run", "api-load", "--kubeconfig", target.kubeconfig, "--yes", "--keep", *(f"--set={p}" for p in params)]


def kperf(target: Cluster, work: Work) -> list[str]:
    place = {"version": "v1", "namespace": "default"}
    request: dict[str, object] = (
        {"postDel": {**place, "resource": "pods", "deleteRatio": 0}}
        if work.creates
        else {"quorumGet": {**place, "resource": "configmaps", "name": "one"}}
    )
    spec = {"rate": work.rate, "total": work.count, "conns": 1, "client": IN_FLIGHT, "contentType": "json"}
    config = target.write("kperf.yaml", {"version": 1, "specs": [{**spec, "requests": [{"shares": 1, **request}]}]})
    return ["runner", "run", "--kubeconfig", target.kubeconfig, "--config", config, "--result", "result.json"]


def kube_burner(target: Cluster, work: Work) -> list[str] | None:
    # It has no cap on creates in flight, and unpaced it overloads the server.
    if work.creates and not work.rate:
        return None
    extras = ["namespacedIterations", "preLoadImages", "cleanup", "waitWhenFinished", "verifyObjects"]
    job = {"name": "load", "qps": work.rate or 1_000_000, "burst": IN_FLIGHT, **dict.fromkeys(extras, False)}
    if work.creates:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "burner-{{.Replica}}"}, "spec": POD}
        objects = [{"objectTemplate": target.write("pod.yaml", pod), "replicas": work.count}]
        job |= {"namespace": "default", "jobIterations": 1, "objects": objects}
    else:
        # An iteration is a LIST, and a GET of each of the maps that `seed` made.
        reads = [{"kind": "ConfigMap", "apiVersion": "v1", "labelSelector": {"read": "me"}}]
        job |= {"jobType": "read", "jobIterations": work.count // IN_FLIGHT, "objects": reads}
    config = target.write("burner.yaml", {"jobs": [job]})
    return ["init", "--config", config, "--kubeconfig", target.kubeconfig, "--skip-log-file"]


def h2load(target: Cluster, work: Work) -> list[str]:
    config = json.loads(target.kubectl("config", "view", "--raw", "--minify", "--output=json"))
    base = config["clusters"][0]["cluster"]["server"] + "/api/v1/namespaces/default"
    flags = [
        f"-n{work.count}",
        "-c1",
        f"-m{IN_FLIGHT}",
        f"-Hauthorization: Bearer {config['users'][0]['user']['token']}",
    ]
    flags += [f"--rps={work.rate}"] if work.rate else []
    if not work.creates:
        return [*flags, f"{base}/configmaps/one"]
    body = target.write("pod.json", {"metadata": {"generateName": "h2load-"}, "spec": POD})
    return [*flags, "-Hcontent-type: application/json", f"--data={body}", f"{base}/pods"]


CLIENTS: dict[str, Callable[[Cluster, Work], list[str] | None]] = {
    "planebench": planebench,
    "kperf": kperf,
    "kube-burner": kube_burner,
    "h2load": h2load,
}


def seed(target: Cluster) -> None:
    names = ["one", *(f"more-{number}" for number in range(1, IN_FLIGHT))]
    same = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"key": "value"}}
    items = [{**same, "metadata": {"name": name, "labels": {"read": "me"}}} for name in names]
    target.kubectl(
        "create", "--validate=false", "-f", "-", manifest={"apiVersion": "v1", "kind": "List", "items": items}
    )


def measure(target: Cluster, command: list[str], work: Work) -> Cost:
    counted = ("POST", "pods") if work.creates else ("GET", "configmaps")
    before = target.served(*counted)
    cost = Timed(command, target.folder).wait()
    served = target.served(*counted) - before
    if served < 0.99 * work.count:
        raise SystemExit(f"{command[0]} got only {served:.0f} of {work.count} requests through")
    return cost.per(served)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kubectl", type=program, required=True)
    for client in CLIENTS:
        parser.add_argument(f"--{client}", dest=client, type=program, required=client == "planebench")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", choices=WORK, nargs="+", default=list(WORK))
    options = vars(parser.parse_args())
    clients = [client for client in CLIENTS if options[client]]
    print(HEADER)
    for name in options["work"]:
        costs: dict[str, list[Cost]] = {}
        for turn in range(options["rounds"]):
            without = ["--without=controller-manager", "--without=scheduler"]
            with cluster(options["planebench"], options["kubectl"], *without) as target:
                seed(target)
                # Each round starts with another client, so that none always meets an empty server.
                for client in clients[turn % len(clients) :] + clients[: turn % len(clients)]:
                    if arguments := CLIENTS[client](target, WORK[name]):
                        costs.setdefault(client, []).append(measure(target, [options[client], *arguments], WORK[name]))
        print_medians(name, costs)


if __name__ == "__main__":
    main()
