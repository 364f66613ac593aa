# shellcheck shell=bash
# lab: run rxe
# Our rc_pingpong and srq_pingpong against rdma-core's, as client and as server.
source "$VERBATIM_LAB_HOME/guest/command.sh"

# play SERVER CLIENT PORT
play() {
    "$1" -g 1 -n 200 -p "$3" >"$work/server" &
    lab-wait 60 bash -c "ss -Htln 'sport = $3' | grep -q ."
    "$2" -g 1 -n 200 -p "$3" "$VERBATIM_LAB_ADDR" >"$work/client"
    wait $!
    contains "$work/server" '^200 iters'
    contains "$work/client" '^200 iters'
}

port=18515
for name in rc_pingpong srq_pingpong; do
    play "ibv_$name" "$VERBATIM_BIN/examples/$name" $((port++))
    play "$VERBATIM_BIN/examples/$name" "ibv_$name" $((port++))
done
