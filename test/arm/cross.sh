# What the stages arm and arm-all share. Source it from bash, after scripts/common.sh.
# shellcheck shell=bash disable=SC2034,SC2154 # its variables are for them, and some are from there

# QEMU's SVE fails with these pages. The kernels do not use it.
as_a64fx=(qemu-aarch64 -cpu 'a64fx,sve=off' -p 65536)
as_graviton=(qemu-aarch64 -cpu neoverse-n1)

# configure_for_arm NAME PACKAGES FLAGS [ARGUMENT...] unpacks the arm64 packages in $work/NAME-root,
# configures in $work/NAME, and tells QEMU where the libraries are.
configure_for_arm() {
    local folder=$work/$1 system=$work/$1-root
    local flags="--sysroot=$system -Wno-psabi $3"
    "$root/scripts/make-debian-root" "$system" bookworm --variant=extract --architectures=arm64 \
        --include="libc6-dev,libstdc++6,nlohmann-json3-dev,$2"
    export PKG_CONFIG_SYSROOT_DIR=$system
    export PKG_CONFIG_LIBDIR=$system/usr/lib/aarch64-linux-gnu/pkgconfig:$system/usr/share/pkgconfig
    configure_in "$folder" --host=aarch64-linux-gnu --build="$("$root/autotools/config.guess")" \
        PKG_CONFIG=pkg-config CFLAGS="$flags" CXXFLAGS="$flags" "${@:4}"
    "$root/scripts/merge-sources" "$folder" %
    aarch64-linux-gnu-gcc -Wall -Wextra -Werror -shared -fPIC -o "$folder/attach.so" "$root/test/arm/attach.c"
    export QEMU_LD_PREFIX=$system QEMU_SET_ENV=LD_PRELOAD=$folder/attach.so
}
