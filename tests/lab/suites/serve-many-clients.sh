# shellcheck shell=bash
# lab: run rxe
# Thirty clients at once, a third of them killed midway, leave nothing behind in the server.
source "$VERBATIM_LAB_HOME/guest/command.sh"
address=$VERBATIM_LAB_ADDR:7471

start_server verbatim serve "$address"
queue_pairs=$(held qp) ids=$(held cm_id)

round() {
    local doomed=() sound=() client
    # The server stands still until all have asked, so that they really come at once.
    kill -STOP "$server"
    for client in {1..30}; do
        if ((client % 3)); then
            verbatim ping "$address" --count 5 --timeout 60 >/dev/null &
            sound+=($!)
        else
            verbatim ping "$address" --count 1000000000 --timeout 60 &
            doomed+=($!)
            disown
        fi
    done
    holds qp -ge $((queue_pairs + 30))
    # Some die while they connect, and the others while they ping.
    kill -KILL "${doomed[@]:0:3}"
    kill -CONT "$server"
    for client in "${sound[@]}"; do wait "$client"; done
    kill -KILL "${doomed[@]:3}"
    holds qp -eq "$queue_pairs"
    holds cm_id -eq "$ids"
    rdma resource show
}

round
declare -A before
for kind in cq mr pd; do before[$kind]=$(held $kind); done
round
for kind in cq mr pd; do holds $kind -le "${before[$kind]}"; done
stop_server TERM
