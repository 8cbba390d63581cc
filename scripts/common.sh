# What demo, check, lint and the stages share. Source it from bash.
# shellcheck shell=bash disable=SC2034 # its variables are for those scripts

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Everything these scripts make is in one folder, which can be deleted at any time.
work=${QPCHAIN_WORK:-$root/build-check}
build=$work/release
prefix=$work/prefix
cores=$(nproc)

build_packages=(g++ make autoconf automake libtool pkg-config openmpi-bin libopenmpi-dev
    libibverbs-dev ibverbs-providers libhwloc-dev libucx-dev libcmocka-dev nlohmann-json3-dev)

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        die "this needs root, and there is no sudo: $*"
    fi
}

# Shows a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        echo "$output"
        return 1
    } >&2
}

# Installs those of the given Debian packages that are missing, and says so.
install_packages() {
    local package missing=()
    if ! command -v apt-get >/dev/null; then
        echo "There is no apt-get here. Going on as if the equivalents of these were installed: $*"
        return
    fi
    for package in $(printf '%s\n' "$@" | sort -u); do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing with apt-get: ${missing[*]}"
    quietly as_root apt-get update
    quietly as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install --yes --no-install-recommends "${missing[@]}"
}

# configure_in FOLDER [ARGUMENT...] configures, or only brings the Makefile up to date if that was
# done before with the same arguments.
configure_in() {
    local folder=$1
    set -- --enable-werror "${@:2}"
    [[ -x $root/configure ]] || quietly "$root/autogen.sh"
    if [[ -f $folder/Makefile && $(cat "$folder/arguments" 2>/dev/null) == "$root $*" ]]; then
        quietly make_in "$folder" -f Makefile Makefile
        return
    fi
    rm -rf "$folder"
    mkdir -p "$folder"
    (cd "$folder" && quietly "$root/configure" "$@")
    echo "$root $*" >"$folder/arguments"
}

make_in() {
    make --no-print-directory --silent --jobs "$cores" -C "$@"
}

# make_words TEXT expands the Makefile's variables in TEXT, and prints one word a line.
make_words() {
    make_in "$build" --eval "words: ; @printf '%s\n' $1" words
}

configure_release() {
    configure_in "$build" --prefix="$prefix" CFLAGS='-O2 -g1' CXXFLAGS='-O2 -g1'
}

# verdict NAME COMMAND... prints the line that scripts/check counts.
verdict() {
    local name=$1
    shift
    if "$@"; then
        echo "PASS: $name"
    else
        echo "FAIL: $name"
        return 1
    fi
}

# unit_tests NAME FOLDER [MAKE ARGUMENT...] builds and runs the programs of `make check`, and gives a
# verdict on each CMocka case in them.
unit_tests() {
    local name=$1 folder=$2 status=0 result log
    shift 2
    find "$folder" -name '*.trs' -delete
    # Without check_PROGRAMS, make builds only what the tests name.
    quietly make_in "$folder" check-TESTS check_PROGRAMS= LOG_COMPILER='timeout --foreground 600' "$@" || status=1
    while read -r result; do
        log=${result%.trs}.log
        sed -n "s|^\[       OK \] |PASS: $name/$(basename "$log" .log)/|p" "$log"
        verdict "$name/$(basename "$log" .log)" grep -qx ':test-result: PASS' "$result" || {
            tail -n 60 "$log" | sed 's/^/    | /'
            status=1
        }
    done < <(find "$folder" -name '*.trs' | sort)
    return $status
}

# configure_sanitized NAME CC CXX FLAG... makes a build of its own for unit_tests.
configure_sanitized() {
    local flags="-O0 -g1 -DQPCHAIN_SANITIZED -fno-omit-frame-pointer -fno-sanitize-recover=all ${*:4}"
    configure_in "$work/$1" CC="$2" CXX="$3" CFLAGS="$flags" CXXFLAGS="$flags -D_GLIBCXX_ASSERTIONS"
    "$root/scripts/merge-sources" "$work/$1" %
}

# ran_main_job COMMAND... runs a launcher's command on qpchain-bench's checked barrier and allreduce,
# and looks in the report for them. Only the preload library passes the nonblocking form on, so that
# shows whether the front end was $front_end, which is component or preload.
ran_main_job() {
    local output started=algorithm=
    [[ $front_end == component ]] || started=fallbacks=
    output=$(OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 UCX_TLS=sm,self \
        timeout 300 "$@" -c -i 5 -s 8,1M barrier allreduce iallreduce 2>&1) &&
        [[ $output == *'collective=barrier algorithm='*'collective=allreduce algorithm='* &&
            $output == *"collective=iallreduce $started"* ]] && return
    echo "$output"
    return 1
}

# launch_options PREFIX prints those that keep a job of two ranks on loopback, one word a line.
launch_options() {
    local version
    version=$("$1/bin/qpchain" --version)
    if [[ $version != *'Open MPI'* ]]; then
        printf '%s\n' -n 2 -localhost 127.0.0.1
        return
    fi
    printf '%s\n' -n 2 --oversubscribe --mca btl_tcp_if_include lo --mca pml ob1 --mca mpi_yield_when_idle 1
    # From 5.0 on the launcher refuses loopback, so a Debian root has a network of its own.
    [[ $version != *'Open MPI 4'* ]] || printf '%s\n' --mca oob_tcp_if_include lo
}

# runs_main_job PREFIX [FRONT_END] does that with an installed `qpchain run`.
runs_main_job() {
    local front_end=${2-component} options
    mapfile -t options < <(launch_options "$1")
    ran_main_job env QPCHAIN_FRONT_END="$front_end" "$1/bin/qpchain" run "${options[@]}" \
        --mca coll_qpchain_report 1 "$1/bin/qpchain-bench"
}

# both_front_ends_run NAME PREFIX gives a verdict on each.
both_front_ends_run() {
    verdict "$1/runs" runs_main_job "$2" component
    verdict "$1/preload-runs" runs_main_job "$2" preload
}

# dist_has_only_sources FOLDER makes the tarball in a build folder, and names what else is in it.
dist_has_only_sources() {
    local file status=0
    quietly make_in "$1" dist || return
    while read -r file; do
        [[ -e $root/${file#*/} ]] || { echo "$file is not a source file" && status=1; }
    done < <(tar -tf "$1"/qpchain-*.tar.gz)
    return $status
}

# guest_runs_stage [OPTION...] starts the calling stage again in a Soft-RoCE guest, with --inside.
guest_runs_stage() {
    local stage=$root/scripts/stages/${0##*/}
    cd "$root" && exec scripts/softroce-guest "$@" env QPCHAIN_WORK="$work" "$stage" --inside
}

# The jobs of the quick set. The stage mpi runs all the other host jobs.
quick_host_jobs=(ompi_info 'shm/*')
quick_guest_jobs=(verbs/inline)
# A job takes 10 to 60 s in the guest, so the stage guest runs only these, and guest-all the others.
chosen_guest_jobs=('verbs/algorithms-[13]' verbs/thread 'verbs/cost-*' verbs/nic-{stopped-rank,mismatches}
    verbs/link-removed)

# The command that runs the MPI tests against the release build.
mpi_tests=("$root/test/mpi/run" --prefix "$prefix" --program "$build/test/mpi/mpi_cases")
