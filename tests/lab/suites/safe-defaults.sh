# shellcheck shell=bash
# lab: run rxe siw
# What default settings promise, for a user without privileges who may lock 8 MiB.

skip=()
[[ $VERBATIM_LAB_PROVIDER == siw ]] || skip=(--skip on_siw)
ulimit -l 8192
setpriv --reuid 65534 --regid 65534 --clear-groups \
    "$VERBATIM_BIN/tests/verbs" --ignored --test-threads 1 "${skip[@]}" safe_defaults::
