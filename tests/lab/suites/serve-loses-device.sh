# shellcheck shell=bash
# lab: run rxe siw alone
# The device is removed under two servers and a client. Each still ends, and soon.
source "$VERBATIM_LAB_HOME/guest/command.sh"
device=${VERBATIM_LAB_PROVIDER}0

start_server verbatim serve "$VERBATIM_LAB_ADDR:7472"
bound=$server
mv "$work/server" "$work/bound"
start_server verbatim serve 0.0.0.0:7471
verbatim ping "$VERBATIM_LAB_ADDR:7471" --count 1000000000 -vv 2>"$work/client" &
client=$!
lab-wait 60 grep -q Ready "$work/client"

# This returns only once every program has let go of the device.
rdma link delete "$device" &
remover=$!
if wait "$client"; then exit 1; fi
contains "$work/client" '^error: '
stop_server TERM

# A listener on the device's own address goes with it.
server=$bound
mv "$work/bound" "$work/server"
exits_in_time 1
contains "$work/server" '^error: .*removed'
wait "$remover"

fails 'no RDMA device' 'rdma link add' verbatim ping "$VERBATIM_LAB_ADDR:7471"
fails 'no RDMA device' "type rxe netdev $VERBATIM_LAB_LINK" verbatim doctor
