# shellcheck shell=bash
# What the examples share. Each `run` sources this first.
#
# An example's topics and groups have $name in their names, which is new on each run. When the
# script ends, well or badly, its services are stopped and those topics and groups are deleted.
# With NODES set, the example runs against a Tidelog of its own, whose topics stay in its data folders.
set -euo pipefail
export LC_ALL=C

fail() {
    echo "error: $*" >&2
    exit 1
}

say() {
    echo "==> $*"
}

here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
if (($# > 1)) || [[ ${1:-} == -* || ! ${NODES:-1} =~ ^[1-9]$ ]]; then
    echo "usage: [TIDELOG_BROKER=HOST:PORT] [BOOTSTRAP_SERVERS=HOST:PORT] $0 [FLIGHTS.csv[.gz]]" >&2
    echo "       NODES=1..9 $0 [FLIGHTS.csv[.gz]]" >&2
    exit 2
fi
NODES=${NODES:-0}
flights=${1:-$root/samples/flights.csv}
export TIDELOG_BROKER=${TIDELOG_BROKER:-127.0.0.1:7470}
export BOOTSTRAP_SERVERS=${BOOTSTRAP_SERVERS:-127.0.0.1:9092}

target=$(mkdir -p "${CARGO_TARGET_DIR:-$root/target}" && cd "${CARGO_TARGET_DIR:-$root/target}" && pwd)
installed=$target/examples/$(basename "$here")
work=$installed/last-run
name=example-$(basename "$here")-$(date +%s)-$$
PATH=$PATH:$target/release:$target/debug

for tool in tidelog java mvn python3 curl jq; do
    command -v "$tool" > /dev/null || fail "$tool is not on the PATH"
done
[[ -f $flights ]] || fail "$flights is not a file"
((NODES)) || tidelog health > /dev/null

rm -rf "$work"
mkdir -p "$work"
gzip --decompress --stdout --force < "$flights" | awk 1 > "$work/flights.csv"
total=$(($(wc -l < "$work/flights.csv") - 1))
if [[ $(head -n 1 "$work/flights.csv") != "$(head -n 1 "$root/samples/flights.csv")" ]] || ((total < 1)); then
    fail "$flights must have the header of samples/flights.csv, and some flights"
fi

# Small and quick to start, which suits jobs this short.
jvm=(java -Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC
    "-Dlog4j2.configurationFile=$root/examples/log4j2.properties")
services=()
# shellcheck source=examples/nodes.sh
source "$root/examples/nodes.sh"

# start LOG COMMAND...: runs a service until `stop_last`, or the end of the script.
start() {
    "${@:2}" &> "$work/$1" &
    services+=($!)
}

# stop_last [SIGNAL]
# shellcheck disable=SC2120 # Only some callers name a signal.
stop_last() {
    kill "-${1:-TERM}" "${services[-1]}" 2> /dev/null || true
    wait "${services[-1]}" 2> /dev/null || true
    unset 'services[-1]'
}

clean_up() {
    local status=$? node noun
    while ((${#services[@]})); do stop_last; done
    for node in "${!node_pids[@]}"; do kill_node "$node"; done
    for noun in group topic; do
        ((NODES)) && break
        tidelog "$noun" list --json | jq -r --arg name "$name" '.[].name | select(contains($name))' |
            xargs -r tidelog "$noun" delete --yes > /dev/null || status=1
    done
    ((status == 0)) || echo "The logs are in $work" >&2
    exit "$status"
}
trap clean_up EXIT
trap 'exit 130' INT TERM

# await WHAT COMMAND...: tries the command until it succeeds, a service dies, or five minutes pass.
await() {
    local deadline=$((SECONDS + 300)) pid
    until "${@:2}" &> "$work/await.log"; do
        for pid in "${services[@]}" "${node_pids[@]}"; do
            kill -0 "$pid" 2> /dev/null || fail "a service ended while waiting for $1"
        done
        ((SECONDS < deadline)) || fail "gave up waiting for $1"
        sleep 0.5
    done
}

# free_ports COUNT: prints that many different ports, one a line.
free_ports() {
    python3 -c '
import socket, sys
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(int(sys.argv[1]))]
print(*(it.getsockname()[1] for it in sockets), sep="\n")' "$1"
}

# fetch_jars POM FOLDER: fills the folder with the POM's dependencies, once per POM.
fetch_jars() {
    local pom=$1 folder=$2
    cmp --silent "$pom" "$folder/pom.xml" && return
    say "Fetching jars from Maven Central"
    rm -rf "$folder"
    mvn --batch-mode --file "$pom" dependency:copy-dependencies -DincludeScope=runtime \
        "-DoutputDirectory=$folder" &> "$work/maven.log" || fail "Maven failed"
    cp "$pom" "$folder/pom.xml"
}

# Sets $kafka to a `java` that has Kafka's broker, tools, Connect and MirrorMaker on its class path.
fetch_kafka() {
    fetch_jars "$root/examples/pom.xml" "$target/examples/kafka-jars"
    # shellcheck disable=SC2034 # Used by the caller.
    kafka=("${jvm[@]}" -cp "$target/examples/kafka-jars/*")
}

# Writes the flights to the topic $name over gRPC, each as a JSON object.
load_flights() {
    say "Writing the flights"
    tidelog topic create "$name" -p 6 > /dev/null
    tidelog produce "$name" --file "$work/flights.csv" --key-field tailnum --time-field scheduled
}

# Checks that the last value of each key in $name-counts is that origin's count in the file.
check_counts() {
    awk -F , 'NR > 1 { count[$5]++ } END { for (origin in count) print origin, count[origin] }' \
        "$work/flights.csv" | sort > "$work/expected"
    tidelog consume "$name-counts" -e -f '%k %v\n' |
        awk '{ last[$1] = $2 } END { for (origin in last) print origin, last[origin] }' |
        sort | tee "$work/counted"
    diff "$work/expected" "$work/counted" || fail "the counts differ from the file's"
    say "OK: the counts match the file's, and sum to $total"
}

# Checks that a committed reader of $name-counts sees each origin counted 1, 2, 3 and so on.
check_exactly_once() {
    local written
    tidelog consume "$name-counts" -e -f '%k %v\n' | awk '$2 != ++count[$1] { exit 1 }' ||
        fail "a count was skipped or repeated"
    written=$(tidelog consume "$name-counts" -e --uncommitted | wc -l)
    check_counts
    say "OK: no count was skipped or repeated, and $((written - total)) aborted ones are hidden"
}

# The pause after each flight, in microseconds, that makes one thread take 20 seconds over them all.
# shellcheck disable=SC2034 # Used by the caller.
pause=$((20000000 / total))

if ((NODES)); then start_nodes; fi
