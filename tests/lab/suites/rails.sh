# shellcheck shell=bash
# lab: pair rxe alone
# Two guests on two rails, one of which fails under a batch; then on one that drops large packets, and on none in common.
source "$VERBATIM_LAB_HOME/guest/command.sh"
far=198.18.1.${VERBATIM_LAB_PEER##*.}

# client NAME COMMAND...: guest b runs the command, while guest a waits.
client() {
    lab-barrier "$1"
    [[ $VERBATIM_LAB_ROLE == a ]] || "${@:2}"
    lab-barrier "$1-done"
}

passes() { verbatim ping "$@" --count 1 --timeout 60 | grep 'every byte right'; }

lab-rail
"$VERBATIM_BIN/tests/verbs" --include-ignored --test-threads 1 --nocapture raw::two_guests:: rails::a_rail_goes |
    tee /dev/stderr | grep -c 'test result: ok. [1-9]' >/dev/null

if [[ $VERBATIM_LAB_ROLE == a ]]; then
    start_server verbatim serve 0.0.0.0:7471
    rm "$work/server"
    start_server verbatim serve 0.0.0.0:7472 --setup tcp
fi

tc qdisc add dev "$VERBATIM_LAB_LINK" root tbf rate 1gbit burst 1700 limit 1m
small='carries packets of 1024 bytes, but drops those of 2048'
client ping fails "$small" 'mtu 1500' verbatim ping "$far:7471" --size 3000
client doctor fails "$small" 'mtu 1500' verbatim doctor "$far:7471"
ip link set rail1 mtu 1500
client mended passes "$far:7471" --size 3000
lab-reset

# The carrier runs on the first link, where guest b no longer has a device.
[[ $VERBATIM_LAB_ROLE == a ]] || {
    rdma link delete rxe0
    ip address flush dev rail1 scope global
    ip address add 198.18.2.2/24 dev rail1
}
for command in ping doctor; do
    client "apart-$command" fails 'shares no subnet' 'in one subnet' \
        verbatim "$command" "$VERBATIM_LAB_PEER:7472" --setup tcp
done
[[ $VERBATIM_LAB_ROLE == a ]] || ip address add "198.18.1.${VERBATIM_LAB_ADDR##*.}/24" dev rail1
client joined passes "$VERBATIM_LAB_PEER:7472" --setup tcp
