# shellcheck shell=bash
# step COMMAND...: runs it under a heading that tells the time so far.
step() {
    printf '\n== [%d:%02d] %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$*"
    "$@"
}
