# shellcheck shell=bash
# lab: run rxe siw
# The examples that have both ends, on a real device.
source "$VERBATIM_LAB_HOME/guest/command.sh"
examples=$VERBATIM_BIN/examples address=$VERBATIM_LAB_ADDR:7473

start_server "$examples/echo" serve "$address"
"$examples/echo" send "$address" >"$work/out"
contains "$work/out" 'echo: one' 'echo: two' 'echo: three'
kill "$server"
wait "$server" || true

if [[ $VERBATIM_LAB_PROVIDER == rxe ]]; then
    "$examples/counter" "$VERBATIM_LAB_ADDR:7474" >"$work/out"
    contains "$work/out" 'the counter is 880 of 880'
else
    if "$examples/counter" "$VERBATIM_LAB_ADDR:7474" 2>"$work/out"; then exit 1; fi
    contains "$work/out" 'has no atomics'
fi

start_server "$examples/threads" serve "$address"
"$examples/threads" send "$address"
contains "$work/server" 'worker 0 takes' 'worker 1 takes' 'worker 2 takes'
# Three threads served, from one registration.
(($(rdma resource show mr | grep -c " pid $server ") == 1))
