# shellcheck shell=bash
# Runs a command in each of one or two guests, and watches over them.
#
# Host and guests talk through files in the folder $RUN, which has a subfolder for each guest:
#   env, command      what to run          stdout, stderr, status    what came of it
#   crash             a request to kill    crashed                   the host's answer

declare -A QEMU=() # process id by guest
RELAYS=()

# How long a guest may go on after its peer's command has failed.
GRACE_SECONDS=15

# run_guests PROVIDER COMMAND [COMMAND]
run_guests() {
    local provider=$1 limit=${VERBATIM_LAB_TIMEOUT:-600}
    [[ $limit =~ ^[1-9][0-9]*$ ]] || die "VERBATIM_LAB_TIMEOUT must be a number of seconds"
    choose_accelerator
    RUN=$(mktemp -d /tmp/verbatim-lab.XXXXXX) # short, as a socket's path must be
    trap 'stop_guests; rm -rf "$RUN"' EXIT
    trap 'exit 130' INT
    trap 'exit 143' TERM HUP
    OUT=$(realpath -m "${VERBATIM_LAB_OUT:-$RUN/out}")
    mkdir -p "$OUT"

    if (($# == 2)); then
        describe_guest a "$provider" "$2"
        start_qemu a
        adopt a ''
    else
        describe_guest a "$provider" "$2" b
        describe_guest b "$provider" "$3" a
        start_wired_qemu a
        adopt a 'a| '
        until [[ -S $RUN/wire ]]; do
            is_running a || report_death a
            sleep 0.05
        done
        start_wired_qemu b
        adopt b 'b| '
    fi
    watch_guests "$limit"
    exit "$(first_failure)"
}

# describe_guest GUEST PROVIDER COMMAND [PEER]
describe_guest() {
    local -A host=([a]=1 [b]=2)
    local name
    mkdir "$RUN/$1"
    touch "$RUN/$1/"{stdout,stderr,console}
    printf 'cd %q || exit 125\n%s\n' "$PWD" "$3" >"$RUN/$1/command"
    {
        for name in $(compgen -e | grep -E '^(VERBATIM_|RUST_|HOME$|LD_LIBRARY_PATH$)'); do
            printf '%s=%q\n' "$name" "${!name}"
        done
        printf '%s=%q\n' \
            PATH "$LAB/guest/bin:$PATH:/usr/sbin:/sbin" \
            VERBATIM_LAB_HOME "$LAB" \
            VERBATIM_LAB_PROVIDER "$2" \
            VERBATIM_LAB_ROLE "$1" \
            VERBATIM_LAB_LINK eth0 \
            VERBATIM_LAB_ADDR "192.0.2.${host[$1]}" \
            VERBATIM_LAB_ADDR6 "2001:db8::${host[$1]}" \
            VERBATIM_LAB_SILENT 192.0.2.99 \
            VERBATIM_LAB_ABSENT 192.0.2.98 \
            VERBATIM_LAB_OUT /run/lab-out
        if (($# == 4)); then
            printf '%s=%q\n' \
                VERBATIM_LAB_PEER_ROLE "$4" \
                VERBATIM_LAB_PEER "192.0.2.${host[$4]}" \
                VERBATIM_LAB_PEER6 "2001:db8::${host[$4]}"
        fi
    } >"$RUN/$1/env"
}

# adopt GUEST PREFIX: records the QEMU that was just started, and relays its output until it ends.
adopt() {
    QEMU[$1]=$!
    relay "$1" stdout "$2" &
    RELAYS+=($!)
    relay "$1" stderr "$2" >&2 &
    RELAYS+=($!)
}

relay() {
    tail -c +1 -f -s 0.1 --pid="${QEMU[$1]}" "$RUN/$1/$2" |
        if [[ -n $3 ]]; then sed -u "s/^/$3/"; else cat; fi
}

is_running() { [[ -n ${QEMU[$1]:-} ]] && kill -0 "${QEMU[$1]}" 2>/dev/null; }

stop_guest() {
    is_running "$1" || return 0
    {
        kill -KILL "${QEMU[$1]}"
        wait "${QEMU[$1]}"
    } 2>/dev/null || true
}

stop_guests() {
    stop_guest a
    stop_guest b
    ((${#RELAYS[@]} == 0)) || wait "${RELAYS[@]}" || true
    RELAYS=()
}

# A guest whose command has ended stays up, so that its kernel goes on answering the peer.
watch_guests() {
    local deadline=$((SECONDS + $1)) failed_at='' guest busy
    while :; do
        busy=''
        for guest in "${!QEMU[@]}"; do
            if [[ -e $RUN/$guest/crash && ! -e $RUN/$guest/crashed ]]; then
                stop_guest "$guest"
                touch "$RUN/$guest/crashed"
            fi
            [[ -e $RUN/$guest/status || -e $RUN/$guest/crashed ]] && continue
            is_running "$guest" || report_death "$guest"
            busy=$guest
        done
        [[ -n $busy ]] || return 0
        if [[ $(first_failure) != 0 ]] && ((SECONDS > ${failed_at:=$SECONDS} + GRACE_SECONDS)); then
            note "stopping guest $busy, whose peer has failed"
            return
        fi
        if ((SECONDS > deadline)); then
            stop_guests
            show_console "$busy"
            note "guest $busy was still busy after $1 s; VERBATIM_LAB_TIMEOUT sets the limit"
            exit 124
        fi
        sleep 0.2
    done
}

first_failure() {
    awk '$1 != 0 { status = $1; exit } END { print status + 0 }' <(cat "$RUN"/[ab]/status 2>/dev/null)
}

show_console() { tail -q -n 40 "$RUN/$1/console" "$RUN/$1/qemu.log" >&2; }

report_death() {
    stop_guests
    show_console "$1"
    die "guest $1 stopped before its command ended"
}
