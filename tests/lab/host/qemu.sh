# shellcheck shell=bash
# Starts one guest's QEMU.

# Sets ACCELERATOR. That /dev/kvm opens proves little inside a virtual machine, so the test is to
# boot a kernel with it, once per boot of the host.
choose_accelerator() {
    local verdict
    verdict=$CACHE/kvm-$EUID-$(</proc/sys/kernel/random/boot_id)
    if [[ ! -s $verdict ]]; then
        if kvm_boots; then echo kvm; else echo tcg; fi >"$verdict.$$"
        mv "$verdict.$$" "$verdict"
    fi
    case ${VERBATIM_LAB_ACCEL:-$(<"$verdict")} in
    kvm) ACCELERATOR=(-accel kvm -cpu host) ;;
    tcg) ACCELERATOR=(-accel "tcg,thread=multi" -cpu max) ;;
    *) die "VERBATIM_LAB_ACCEL must be kvm or tcg" ;;
    esac
}

# With no root file system the kernel panics at the end of its boot, which ends QEMU with success.
kvm_boots() {
    [[ -r /dev/kvm && -w /dev/kvm ]] &&
        timeout 8 "$CACHE/qemu" -accel kvm -cpu host -m 256 -nodefaults -display none -no-reboot \
            -kernel "$CACHE/kernel/vmlinuz" -append panic=-1 &>/dev/null
}

# start_qemu GUEST [QEMU OPTION...]: starts it in the background. Without options the guest has no
# network card. The kernel kills QEMU when this script dies, however it dies.
start_qemu() {
    setpriv --pdeathsig KILL "$CACHE/qemu" "${ACCELERATOR[@]}" -smp 2 -m 2048 \
        -nodefaults -display none -no-reboot -serial "file:$RUN/$1/console" \
        -kernel "$CACHE/kernel/vmlinuz" -initrd "$INITRAMFS" \
        -append "console=ttyS0 loglevel=4 panic=-1 mitigations=off no_timer_check cryptomgr.notests ${VERBATIM_LAB_APPEND:-} guest=$1" \
        -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
        -virtfs "local,path=$RUN,mount_tag=run,security_model=none" \
        -virtfs "local,path=$OUT,mount_tag=out,security_model=none" \
        "${@:2}" </dev/null &>"$RUN/$1/qemu.log" &
}

# start_wired_qemu a|b: the same, with a card whose cable is a Unix socket that guest a listens on.
start_wired_qemu() {
    local server=off
    [[ $1 == a ]] && server=on
    start_qemu "$1" -netdev "stream,id=wire,server=$server,addr.type=unix,addr.path=$RUN/wire" \
        -device "virtio-net-pci,netdev=wire,mac=02:00:00:00:00:0$1,romfile="
}
