# shellcheck shell=bash
# lab: pair siw
# Guest a has only a socket and no privileges, and guest b uses siw: rping and ping, in both roles.
source "$VERBATIM_LAB_HOME/guest/command.sh"

if [[ $VERBATIM_LAB_ROLE == a ]]; then
    export VERBATIM_LAB_MEMLOCK=0
    rping=(lab-user "$VERBATIM_BIN/examples/rping") verbatim=(lab-user verbatim)
    backend=(--backend tcp) device=tcp
else
    rping=(rping) verbatim=(verbatim) backend=() device=siw0
fi

port=7180
for serving in a b; do
    for size in 64 65535; do
        flags=(-p $((++port)) -S "$size" -C 5 -V -v "${backend[@]}")
        if [[ $VERBATIM_LAB_ROLE == "$serving" ]]; then
            "${rping[@]}" -s -a "$VERBATIM_LAB_ADDR" "${flags[@]}" >"$work/out" &
            lab-wait 60 bash -c "ss -Hltn sport = $port | grep -q ."
            lab-barrier "rping-$port"
            wait $!
        else
            lab-barrier "rping-$port"
            "${rping[@]}" -c -a "$VERBATIM_LAB_PEER" "${flags[@]}" >"$work/out"
        fi
        contains "$work/out" 'ping data: rdma-ping-4: EFG'
    done

    if [[ $VERBATIM_LAB_ROLE == "$serving" ]]; then
        start_server "${verbatim[@]}" serve "$VERBATIM_LAB_ADDR:7190" "${backend[@]}"
        lab-barrier "start-$serving"
        lab-barrier "end-$serving"
        stop_server TERM
    else
        lab-barrier "start-$serving"
        for size in 0 200003; do
            "${verbatim[@]}" ping "$VERBATIM_LAB_PEER:7190" --count 3 --size "$size" --timeout 60 \
                "${backend[@]}" >"$work/out"
            contains "$work/out" "from $device/1" Ready Closed 'every byte right'
            echo "ping from $device, $size bytes: $(tail -n 1 "$work/out")"
        done
        lab-barrier "end-$serving"
    fi
done
