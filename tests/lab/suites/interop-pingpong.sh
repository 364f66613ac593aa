# shellcheck shell=bash
# lab: run rxe
# Our rc_pingpong against ibv_rc_pingpong, as its client and as its server.
source "$VERBATIM_LAB_HOME/guest/command.sh"
ours=$VERBATIM_BIN/examples/rc_pingpong

# play SERVER CLIENT PORT
play() {
    "$1" -g 1 -n 200 -p "$3" >"$work/server" &
    lab-wait 60 bash -c "ss -Htln 'sport = $3' | grep -q ."
    "$2" -g 1 -n 200 -p "$3" "$VERBATIM_LAB_ADDR" >"$work/client"
    wait $!
    contains "$work/server" '^200 iters'
    contains "$work/client" '^200 iters'
}

play ibv_rc_pingpong "$ours" 18515
play "$ours" ibv_rc_pingpong 18516
