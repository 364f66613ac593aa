# shellcheck shell=bash
# Runs the scenarios in suites/ with as few boots as their headers allow.
#
#   # lab: run|pair PROVIDER... [alone]
#
# Scenarios with the same kind and provider share a boot; one marked `alone` gets its own.

# run_suites [PROVIDER] [NAME...]
run_suites() {
    local providers=(rxe siw) names=() name provider kind shared failed=() boots=0
    if is_provider "${1:-}"; then
        providers=("$1")
        shift
    fi
    names=("$@")
    (($#)) || mapfile -t names < <(basename -s .sh "$LAB"/suites/*.sh)
    for name in "${names[@]}"; do
        [[ -f $LAB/suites/$name.sh ]] || die "there is no suite $name in $LAB/suites"
        [[ $(header "$name") =~ ^\ (run|pair)(\ rxe|\ siw)+(\ alone)?\ $ ]] ||
            die "suites/$name.sh needs a line such as '# lab: run rxe siw'"
    done

    for provider in "${providers[@]}"; do
        for kind in run pair; do
            shared=()
            for name in "${names[@]}"; do
                case $(header "$name") in
                " $kind"*" $provider "*"alone ") boot_suites "$kind" "$provider" "$name" ;;
                " $kind"*" $provider "*) shared+=("$name") ;;
                esac
            done
            ((${#shared[@]} == 0)) || boot_suites "$kind" "$provider" "${shared[@]}"
        done
    done
    ((boots)) || die "none of these suites runs on ${providers[*]}"
    ((${#failed[@]} == 0)) || {
        printf 'lab: FAILED: %s\n' "${failed[@]}" >&2
        exit 1
    }
    note "all suites passed, in $boots boots"
}

header() { sed -n 's/^# lab:\(.*\)/\1 /p' "$LAB/suites/$1.sh"; }

# boot_suites KIND PROVIDER NAME...: counts in the caller's `boots` and `failed`.
boot_suites() {
    local command=("$LAB/guest/suites" "${@:3}") line
    if [[ $1 == pair ]]; then
        line=$(printf '%q ' "${command[@]}")
        command=("$line" "$line")
    fi
    note "$1 on $2: ${*:3}"
    boots=$((boots + 1))
    VERBATIM_BIN=${VERBATIM_BIN:-${CARGO_TARGET_DIR:-$LAB/../../target}/debug} \
        setpriv --pdeathsig TERM "$LAB/lab" "$1" "$2" "${command[@]}" ||
        failed+=("$1 on $2 (${*:3})")
}
