# shellcheck shell=bash
# lab: run rxe alone
# Containers, users, namespaces and names. Each broken set-up is named by the error and by doctor,
# and works once its remedy has been followed.
source "$VERBATIM_LAB_HOME/guest/command.sh"
here=$VERBATIM_LAB_ADDR
link=$VERBATIM_LAB_LINK
rail=198.18.1.${here##*.}
declare -A port=([cm]=7471 [tcp]=7472)

# works DEVICE COMMAND...: a ping that must pass on that device.
works() {
    "${@:2}" --count 1 --timeout 120 >"$work/out"
    contains "$work/out" "from $1/1" 'every byte right'
}

# both_say CAUSE REMEDY PREFIX...: ping and doctor, each behind the prefix.
both_say() {
    fails "$1" "$2" "${@:3}" verbatim ping "$here:7471"
    "${@:3}" verbatim doctor >"$work/out" 2>/dev/null || true
    contains "$work/out" "^(fault|warning) .*$1" "remedy .*$2"
}

lab-rail
for setup in cm tcp; do
    start_server verbatim serve "0.0.0.0:${port[$setup]}" --setup "$setup"
    rm "$work/server"
done

echo '--- names, mapped addresses and the wildcard'
printf '%s both\n' "$VERBATIM_LAB_ADDR6" "$here" >"$work/hosts"
printf '%s own\n' 127.0.1.1 "$here" >>"$work/hosts"
mount --bind "$work/hosts" /etc/hosts
export RESOLV_MULTI=on
for setup in cm tcp; do
    for host in both "[::ffff:$here]"; do
        works rxe0 verbatim ping "$host:${port[$setup]}" --setup "$setup"
    done
    works 'rxe.' verbatim ping "0.0.0.0:${port[$setup]}" --setup "$setup"
    works rxe1 verbatim ping "$rail:${port[$setup]}" --setup "$setup"
done
fails 'other IP family' 'rdma resource show cm_id' verbatim doctor "[$VERBATIM_LAB_ADDR6]:7471"
fails "$VERBATIM_LAB_ADDR6.*nothing listens.*$here.*nothing listens" 'start' verbatim ping both:9
start_server verbatim serve own:7473
contains "$work/server" "listening on $here:7473"
stop_server TERM

echo '--- containers'
both_say '/dev/infiniband/uverbs0 is missing' 'pass that file in' lab-container 'rdma_cm uverbs1'
both_say '/dev/infiniband/rdma_cm is missing' 'pass that file in' lab-container 'uverbs0'
both_say '/dev/infiniband/uverbs0 is missing' 'pass that file in' lab-container ''
fails 'uverbs0 is missing' 'pass that' lab-container 'rdma_cm uverbs1' verbatim serve "$here:7473"
works rxe0 lab-container 'rdma_cm uverbs0' verbatim ping "$here:7471"
works rxe1 lab-container uverbs1 verbatim ping "$here:7472" --setup tcp
both_say 'another network namespace' "in the interface's namespace" unshare -n

echo '--- a user without privileges'
for node in uverbs0 rdma_cm; do
    chmod o-rw "/dev/infiniband/$node"
    both_say "may not read and write /dev/infiniband/$node" 'chmod a\+rw' lab-user
    chmod a+rw "/dev/infiniband/$node"
done
contains "$work/out" 'warning +only 8192 KiB can be locked'
large=(lab-user verbatim ping "$here:7471" --size 300000)
VERBATIM_LAB_MEMLOCK=2 fails 'locked-memory limit is too low' 'ulimit -l' "${large[@]}"
VERBATIM_LAB_MEMLOCK=16 works rxe0 "${large[@]}"
# A message that is over the limit goes through the channel's packets.
VERBATIM_LAB_MEMLOCK=1024 works rxe0 lab-user verbatim ping "$here:7471" --size 2000000
works rxe0 "${large[@]}"
fails 'EACCES' 'above 1023' lab-user verbatim serve "$here:80"

echo '--- a control group'
mount -t cgroup2 none /sys/fs/cgroup
echo +rdma >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/few
# shellcheck disable=SC2016
in_group=(sh -c 'echo $$ >/sys/fs/cgroup/few/cgroup.procs; exec "$@"' -)
echo 'rxe0 hca_object=2' >/sys/fs/cgroup/few/rdma.max
both_say 'control group' 'rdma.max' "${in_group[@]}"
echo 'rxe0 hca_object=max' >/sys/fs/cgroup/few/rdma.max
works rxe0 "${in_group[@]}" verbatim ping "$here:7471"

echo '--- a device that is renamed'
rdma dev set rxe0 name other
for setup in cm tcp; do works other verbatim ping "$here:${port[$setup]}" --setup "$setup"; done

echo '--- only a link-local address'
ip address flush dev rail1 scope global
ip address flush dev "$link" scope global
near=$(ip -6 -brief address show dev "$link" | grep -o 'fe80[^/]*')
verbatim doctor >"$work/out"
contains "$work/out" 'host is ready' "\[$near%$link\]"
for setup in cm tcp; do
    start_server verbatim serve "[$near%$link]:7474" --setup "$setup"
    works other verbatim ping "[$near%$link]:7474" --setup "$setup"
    fails 'has no scope' '%eth0' verbatim ping "[$near]:7474" --setup "$setup"
    stop_server TERM
done
fails 'has no scope' '%eth0' verbatim doctor "[$near]:7474"
