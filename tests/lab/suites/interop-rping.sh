# shellcheck shell=bash
# lab: run rxe siw
# Our rping against rdma-core's, as its client and as its server. The client compares every text.
source "$VERBATIM_LAB_HOME/guest/command.sh"
ours=$VERBATIM_BIN/examples/rping

# play SERVER CLIENT PORT SIZE
play() {
    local flags=(-a "$VERBATIM_LAB_ADDR" -p "$3" -S "$4" -C 5 -V -v)
    "$1" -s "${flags[@]}" >"$work/server" &
    lab-listening "$3"
    "$2" -c "${flags[@]}" >"$work/client"
    wait $!
    contains "$work/server" '^server ping data: rdma-ping-4: EFG'
    contains "$work/client" '^ping data: rdma-ping-4: EFG'
}

play rping "$ours" 7175 64
play "$ours" rping 7176 64
play rping "$ours" 7177 65535
play "$ours" rping 7178 65535
