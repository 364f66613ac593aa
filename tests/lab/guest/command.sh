# shellcheck shell=bash
# For scenarios that run the verbatim command or an example.

PATH=$VERBATIM_BIN:$PATH
work=$(mktemp -d)

# contains FILE PATTERN...: fails, and shows the file, unless each pattern matches a line.
contains() {
    local pattern
    for pattern in "${@:2}"; do
        grep -qE -- "$pattern" "$1" && continue
        echo "expected /$pattern/ in:" >&2
        cat "$1" >&2
        return 1
    done
}

# start_server COMMAND...: waits until it listens. Sets `server`, and its output is in $work/server.
start_server() {
    : >"$work/server"
    "$@" >>"$work/server" 2>&1 &
    server=$!
    lab-wait 60 test -s "$work/server"
    contains "$work/server" '^(\{")?listening'
}

# exits_in_time STATUS: the server must end with that status, within 5 s.
exits_in_time() {
    local started=${EPOCHREALTIME/./} status=0 took
    wait "$server" || status=$?
    took=$(((${EPOCHREALTIME/./} - started) / 1000))
    echo "the server ended with status $status after $took ms: $(tail -n 1 "$work/server")"
    ((status == $1 && took < 5000))
}

# stop_server SIGNAL
stop_server() {
    kill "-$1" "$server"
    exits_in_time 0
}

# pings ARGUMENTS...: a ping that must pass, through every state. A guest on a busy host can be slow.
pings() {
    verbatim ping "$@" --timeout 120 >"$work/out"
    contains "$work/out" "from ${VERBATIM_LAB_PROVIDER}0/1" Ready Closed 'every byte right'
    echo "ping $*: $(tail -n 1 "$work/out")"
}

# fails CAUSE REMEDY COMMAND...: it must end with status 1, and say both on stderr.
fails() {
    local status=0
    "${@:3}" >"$work/out" 2>"$work/error" || status=$?
    echo "${*:3}: status $status, $(head -n 1 "$work/error")"
    contains "$work/error" "^error: .*$1" "$2"
    ((status == 1))
}

# held KIND: how many the kernel has of qp, cm_id, cq, mr or pd.
held() { rdma resource show "$1" | wc -l; }

# holds KIND TEST COUNT: waits until, say, `holds qp -ge 3`.
holds() { lab-wait 60 bash -c "test \$(rdma resource show $1 | wc -l) $2 $3"; }
