#!/bin/sh
# Stands in for kind, docker, eksctl, gcloud and az, and hands back a control plane that the test has started.
# It works in $STAND_IN, where a file named for a step holds the message with which that step fails.
set -eu
cd "$STAND_IN"
call="$(basename "$0") $*"
echo "$call" >>calls
echo "$KUBECONFIG" >>kubeconfigs

# The word after the first of these flags.
value() {
    echo "$call " | sed -E -n "s/.* --($1) ([^ ]+) .*/\\2/p"
}

step() {
    if [ -e "$1" ]; then
        cat "$1" >&2
        exit 1
    fi
}

resize() {
    step resize
    size=$(value 'nodes|num-nodes|node-count')
    for node in $(./kubectl get nodes -o name); do
        [ "${node#node/real-}" -le "$size" ] || ./kubectl delete "$node"
    done
    for number in $(seq "$size"); do
        ./kubectl get node "real-$number" >/dev/null 2>&1 || sed "s/NUMBER/$number/" node.json | ./kubectl create -f -
    done
}

case $call in
*' create '*)
    ls state/made >>recorded
    [ -z "$(value config)" ] || cp "$(value config)" kind.json
    [ ! -e slow ] || sleep 60
    step create
    ;;
*' delete '*) step delete ;;
*' scale '* | *' resize '*) resize ;;
*kubeconfig\ --* | *get-credentials*) cp cluster.json "$KUBECONFIG" ;;
'docker exec '*)
    shift 2
    mkdir -p root/etc/kubernetes/manifests
    for name in "$@"; do file=$name; done
    echo '    image: registry.example:5000/kube-controller-manager:v1.32.3' >"root$file"
    "$1" "$2" "$3" "$4" "root$file"
    ./kubectl -n kube-system run "kube-controller-manager-$(echo "$call" | cut -d ' ' -f 3)" \
        --image "$(sed 's/ *image: //' "root$file")" --overrides '{"spec":{"nodeName":"machine"}}'
    ;;
docker*) ;;
'kind load '*) ;;
*' list '* | 'eksctl get cluster '*'--name'*) cat clusters.json ;;
'eksctl get '*) step login && cat clusters.json ;;
gcloud*) step login && echo '{"configuration":{"properties":{"core":{"project":"team"}}}}' ;;
*) step login && echo team ;;
esac
