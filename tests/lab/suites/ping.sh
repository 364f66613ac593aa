# shellcheck shell=bash
# lab: run rxe siw
# ping against serve, and each way in which that can go wrong.
source "$VERBATIM_LAB_HOME/guest/command.sh"
here=$VERBATIM_LAB_ADDR

start_server verbatim serve '[::]:7470'
pings "[$VERBATIM_LAB_ADDR6]:7470" --size 300000 --count 2
stop_server TERM

start_server verbatim serve 0.0.0.0:7471
pings "$here:7471" --count 100
pings "$here:7471" --size 0
fails 'rdma_bind_addr' 'nothing else listens on the port' verbatim serve "$here:7471"
if rping -c -a "$here" -p 7471 -C 1 2>"$work/error"; then exit 1; fi
contains "$work/error" REJECTED

# A server that stops answering, and then one that is signalled with a client connected.
baseline=$(held qp)
verbatim ping "$here:7471" --count 1000000000 --timeout 5 -vv 2>"$work/client" &
lab-wait 60 grep -q Ready "$work/client"
kill -STOP "$server"
if wait $!; then exit 1; fi
contains "$work/client" '^error: .*no answer in 5s' '^remedy: .*--timeout'
kill -CONT "$server"
holds qp -le "$baseline"
verbatim ping "$here:7471" --count 1000000000 -vv 2>"$work/last" &
lab-wait 60 grep -q Ready "$work/last"
stop_server INT
contains "$work/server" '4 accepted, 1 rejected'
if wait $!; then exit 1; fi
contains "$work/last" '^error: .*the peer'

fails 'nothing listens' 'start `verbatim serve`' verbatim ping "$here:7471"
fails "loopback.*$here would work" 'rdma link' verbatim ping 127.0.0.1:7471
fails "loopback.*$here would work" 'rdma link' verbatim serve 127.0.0.1:7471
# A guest has no route beyond its link, and no name server.
fails 'ENETUNREACH|unreachable' 'route' verbatim ping 203.0.113.1:7471
fails 'resolving nowhere.invalid' 'check the name' verbatim ping nowhere.invalid:7471
fails 'deadline passed' 'peer is up' timeout 20 verbatim ping "$VERBATIM_LAB_SILENT:7471" --timeout 0.5

if [[ $VERBATIM_LAB_PROVIDER == siw ]]; then
    fails 'iWARP.*out of band' '--setup cm' verbatim serve "$here:7471" --setup tcp
    fails 'iWARP.*out of band' '--setup cm' verbatim ping "$here:7471" --setup tcp
else
    start_server verbatim serve 127.0.0.1:0 --setup tcp --json
    pings "$(grep -o '127[0-9.:]*' "$work/server")" --setup tcp
    stop_server TERM
    contains "$work/server" '^\{"accepted":1,"rejected":0'
fi
