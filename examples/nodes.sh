# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh, which sources this, sets $work.
# The Tidelog that an example starts for itself when NODES is set: one broker, or a cluster on loopback.
# A node is named here by its place in the arrays below, which need not be its id in the cluster.

node_pids=() grpc_addresses=() kafka_addresses=() peer_addresses=()

with_commas() {
    local IFS=,
    echo "$*"
}

# Starts all the nodes, and aims the example's clients at them.
start_nodes() {
    local ports node
    mapfile -t ports < <(free_ports $((3 * NODES)))
    for ((node = 0; node < NODES; node++)); do
        grpc_addresses+=("127.0.0.1:${ports[3 * node]}")
        kafka_addresses+=("127.0.0.1:${ports[3 * node + 1]}")
        peer_addresses+=("127.0.0.1:${ports[3 * node + 2]}")
    done
    TIDELOG_BROKER=$(with_commas "${grpc_addresses[@]}")
    BOOTSTRAP_SERVERS=$(with_commas "${kafka_addresses[@]}")
    cluster_secret=$(python3 -c 'import secrets; print(secrets.token_hex(16))')

    say "Starting Tidelog on $BOOTSTRAP_SERVERS"
    for ((node = 0; node < NODES; node++)); do start_node "$node"; done
    for ((node = 0; node < NODES; node++)); do await_node "$node"; done
}

start_node() {
    local serve=(tidelog serve --data-dir "$work/node-$1" --http off
        --grpc "${grpc_addresses[$1]}" --kafka "${kafka_addresses[$1]}")
    if ((NODES > 1)); then
        serve+=(--peer "${peer_addresses[$1]}" --seeds "$(with_commas "${peer_addresses[@]}")")
        TIDELOG_CLUSTER_SECRET=$cluster_secret "${serve[@]}" &>> "$work/node-$1.log" &
    else
        "${serve[@]}" &>> "$work/node-$1.log" &
    fi
    node_pids[$1]=$!
}

await_node() {
    await "Tidelog to start on ${grpc_addresses[$1]}" tidelog health --broker "${grpc_addresses[$1]}"
}

kill_node() {
    kill -KILL "${node_pids[$1]}" 2> /dev/null || true
    wait "${node_pids[$1]}" 2> /dev/null || true
    unset "node_pids[$1]"
}

# Prints the node that leads a topic's first partition.
leader_of() {
    local id
    id=$(tidelog topic describe "$1" --json | jq -e '.partitions[0].leader')
    tidelog cluster status --json | jq -e --argjson id "$id" --arg all "$TIDELOG_BROKER" \
        '(.nodes[] | select(.id == $id).grpc) as $address | $all | split(",") | index($address)'
}

# Checks that a cluster has three copies of every topic, or one on each node, whoever made the topic.
check_copies() {
    ((NODES > 1)) || return 0
    local copies=$((NODES < 3 ? NODES : 3)) topics topic
    topics=$(tidelog topic list --json | jq -er '.[].name')
    for topic in $topics; do
        tidelog topic describe "$topic" --json |
            jq -e --argjson copies "$copies" 'all(.partitions[]; .replicas | length == $copies)' > /dev/null ||
            fail "$topic does not have $copies copies"
    done
    say "OK: each of the $(wc -l <<< "$topics") topics has $copies copies"
}
