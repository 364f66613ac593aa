# shellcheck shell=bash
# lab: run rxe siw
# The examples that use channels, each as two processes.

source "$VERBATIM_LAB_HOME/guest/command.sh"

# plays EXAMPLE ROLE PORT PATTERN
plays() {
    start_server "$VERBATIM_BIN/examples/$1" serve "$VERBATIM_LAB_ADDR:$3"
    "$VERBATIM_BIN/examples/$1" "$2" "$VERBATIM_LAB_ADDR:$3" >"$work/out"
    contains "$work/out" "$4"
}

plays tagged send 7493 'block 3: delivered'
wait "$server"
contains "$work/server" 'block 3: .* all right: true'
plays stream send 7494 '420000 bytes came back'
kill "$server"
plays rpc call 7495 'long: Cancelled'
kill "$server"
plays kv_cache use 7496 'key 3: 20 pages, all right'
kill "$server"
