# shellcheck shell=bash
# lab: run rxe siw
# doctor agrees with what the lab has set up, and names each thing that is then broken.
source "$VERBATIM_LAB_HOME/guest/command.sh"
link=$VERBATIM_LAB_LINK

verbatim doctor | tee "$work/out"
mtu=$(ibv_devinfo | sed -n 's/.*active_mtu:\s*\([0-9]*\).*/\1/p')
contains "$work/out" 'uverbs0: usable' 'rdma_cm: usable' 'locked memory +unlimited' \
    "^${VERBATIM_LAB_PROVIDER}0 " "serve on: $VERBATIM_LAB_ADDR, $VERBATIM_LAB_ADDR6" 'host is ready'
if [[ $VERBATIM_LAB_PROVIDER == rxe ]]; then
    index=$(grep -l '^0000:0000:0000:0000:0000:ffff' /sys/class/infiniband/rxe0/ports/1/gids/?)
    contains "$work/out" "active, RoCE on Ethernet, MTU $mtu" "tcp +rxe0/1, GID ${index##*/}," \
        "GID ${index##*/} +::ffff:$VERBATIM_LAB_ADDR \(RoCE v2, $link\)"
else
    contains "$work/out" "active, iWARP on Ethernet, MTU $mtu" 'tcp +no port'
fi

(ulimit -l 4096 && verbatim doctor --json >"$work/out")
contains "$work/out" '"locked_memory_limit":4194304' '"severity":"warning".*ulimit -l'

chmod o-rw /dev/infiniband/uverbs0
trap 'chmod o+rw /dev/infiniband/uverbs0' EXIT
fails 'may not read and write /dev/infiniband/uverbs0' chmod lab-user verbatim doctor

ip link set "$link" down
lab-wait 10 bash -c 'rdma link | grep -q "state DOWN"'
fails "${VERBATIM_LAB_PROVIDER}0/1 is down" "ip link set $link up" verbatim doctor
contains "$work/out" 'port 1 +down' 'serve on: none' 'host is not ready'
