# shellcheck shell=bash
# Installs packages and fills the cache: QEMU, a kernel, the siw module and an initramfs.

PACKAGES=(
    busybox-static cpio gcc ibverbs-providers ibverbs-utils iproute2 kmod libelf1 libibverbs-dev
    librdmacm-dev make perftest procps rdmacm-utils tshark xz-utils
)
# rxe goes before rdma_ucm so that ib_uverbs loads before rdma_cm. The kernel takes a device from
# them in the reverse order, and only rdma_cm tells programs.
MODULES=(
    virtio_pci 9pnet_virtio 9p overlay virtio_net dummy vxlan sch_netem sch_tbf
    crc32_generic crc32c_generic libcrc32c rdma_rxe siw rdma_ucm
)

setup() {
    # Named after its inputs, so that checkouts with different ones can share the cache.
    INITRAMFS=$CACHE/initramfs-$(cat "$LAB/guest/init" - <<<"${MODULES[*]}" | sha256sum | cut -c-12)
    [[ -f $INITRAMFS && -x $CACHE/qemu && -z $(missing_packages) ]] && return

    command -v apt-get >/dev/null || die "the lab installs with apt: run it on Debian 12"
    [[ $(uname -m) == x86_64 ]] || die "the guests run the host's programs, so the host must be x86-64"
    mkdir -p "$CACHE"
    (
        flock 9
        local work=$CACHE/work
        rm -rf "$work"
        mkdir "$work"
        cd "$work" || exit
        # Each step publishes its result with a rename, so an interrupted set-up can be resumed.
        install_packages
        [[ -x $CACHE/qemu ]] || provide_qemu
        [[ -d $CACHE/kernel ]] || provide_kernel
        [[ -f $INITRAMFS ]] || build_initramfs
        rm -rf "$work"
    ) 9>"$CACHE/lock"
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Runs a noisy command, and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1 </dev/null) || die "$* failed:"$'\n'"$output"
}

missing_packages() {
    comm -23 <(printf '%s\n' "${PACKAGES[@]}" | sort) <(
        dpkg-query -W -f '${db:Status-Status} ${Package}\n' "${PACKAGES[@]}" 2>/dev/null |
            sed -n 's/^installed //p' | sort
    )
}

refresh_package_lists() {
    [[ -n ${refreshed:-} ]] && return
    # One unreachable third-party source fails the update; what matters fails later, by name.
    as_root apt-get update -qq >&2 || note "apt-get update failed; going on with the lists at hand"
    refreshed=yes
}

install_packages() {
    local missing
    mapfile -t missing < <(missing_packages)
    ((${#missing[@]})) || return 0
    note "installing ${missing[*]}"
    refresh_package_lists
    quietly as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-remove \
        --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"
}

# unpack FOLDER PACKAGE...: gets the files of packages without installing them.
unpack() {
    local archive
    quietly apt-get download "${@:2}"
    for archive in ./*.deb; do
        dpkg -x "$archive" "$1"
        rm "$archive"
    done
}

# dependencies PACKAGE PATTERN
dependencies() {
    apt-cache depends "$1" | awk -v pattern="$2" '$1 == "Depends:" && $2 ~ pattern { print $2 }'
}

# QEMU is unpacked rather than installed: where qemu-utils comes from backports, apt would remove
# it to make room for Debian 12's emulator.
provide_qemu() {
    local root=$CACHE/qemu-root packages
    if command -v qemu-system-x86_64 >/dev/null; then
        printf '#!/bin/sh\nexec qemu-system-x86_64 "$@"\n' >qemu
    else
        note "fetching QEMU"
        refresh_package_lists
        mapfile -t packages < <(
            apt-get install --simulate --no-install-recommends qemu-system-x86 |
                awk '$1 == "Inst" { print $2 }'
        )
        rm -rf "$root"
        unpack "$root" "${packages[@]}"
        cat >qemu <<WRAPPER
#!/bin/sh
export LD_LIBRARY_PATH="$root/usr/lib/x86_64-linux-gnu:$root/lib/x86_64-linux-gnu"
export QEMU_MODULE_DIR="$root/usr/lib/x86_64-linux-gnu/qemu"
exec "$root/usr/bin/qemu-system-x86_64" -L "$root/usr/share/qemu" -L "$root/usr/share/seabios" "\$@"
WRAPPER
    fi
    chmod +x qemu
    mv qemu "$CACHE/qemu"
}

provide_kernel() {
    local image release
    refresh_package_lists
    image=$(dependencies linux-image-amd64 '^linux-image-')
    [[ -n $image ]] || die "apt knows no linux-image-amd64: the lab needs Debian's package sources"
    release=${image#linux-image-}
    note "fetching Linux $release"
    unpack kernel "$image"
    mv "kernel/boot/vmlinuz-$release" kernel/vmlinuz
    echo "$release" >kernel/release
    build_siw "$release" "kernel/lib/modules/$release/extra"
    PATH=$PATH:/sbin depmod -b kernel "$release"
    mv kernel "$CACHE/kernel"
}

# build_siw RELEASE DESTINATION: Debian's kernel comes without the software iWARP driver.
build_siw() {
    local release=$1 source headers=$PWD/build/usr/src/linux-headers-$1 tools
    source=linux-source-$(cut -d. -f1,2 <<<"$release")
    note "building siw from $source"
    mapfile -t tools < <(dependencies "linux-headers-$release" '^linux-(headers|kbuild)-')
    unpack build "linux-headers-$release" "${tools[@]}" "$source"
    # Debian's makefile names the common headers by the path they would be installed at.
    sed -i "s| /usr/src/| $PWD/build/usr/src/|" "$headers/Makefile"
    tar -I 'xz -T0' -xf "build/usr/src/$source.tar.xz" --strip-components=4 \
        "$source/drivers/infiniband/sw/siw"
    quietly make -j "$(nproc)" -C "$headers" M="$PWD/siw" CONFIG_RDMA_SIW=m modules
    mkdir -p "$2"
    strip --strip-debug -o "$2/siw.ko" siw/siw.ko
}

build_initramfs() {
    local module
    mkdir -p initramfs/{bin,modules}
    cp /bin/busybox initramfs/bin/
    cp "$LAB/guest/init" initramfs/
    PATH=$PATH:/sbin modprobe --dirname "$CACHE/kernel" --set-version "$(<"$CACHE/kernel/release")" \
        --config /dev/null --show-depends --all "${MODULES[@]}" |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        while read -r module; do
            cp "$module" initramfs/modules/
            basename "$module"
        done >initramfs/modules/order
    (cd initramfs && find . | cpio --quiet --create --format=newc --owner=0:0) >initramfs.cpio
    mv initramfs.cpio "$INITRAMFS"
}
