#!/bin/bash
# Sourced by the tests of packaging: a scratch directory, and the environment of a new user.
set -Eeuo pipefail
trap 'echo "${BASH_SOURCE[0]}:$LINENO: failed: $BASH_COMMAND" >&2' ERR

tests=$PWD/packaging/tests
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset MAKEFLAGS MAKELEVEL MFLAGS CC CFLAGS CPPFLAGS LDFLAGS PREFIX LIBDIR DESTDIR SANITIZE BACKENDS OPENMPI
unset LD_LIBRARY_PATH "${!PINCACHE_@}"
export MAKEFLAGS=--silent

fail() {
    echo "$*" >&2
    exit 1
}

# has PATTERN COMMAND...: the command succeeds, and a line of its output matches.
has() {
    local output
    output=$("${@:2}")
    grep -qE -- "$1" <<<"$output" || fail "no \"$1\" from ${*:2}:"$'\n'"$output"
}

lacks() {
    local output
    output=$("${@:2}")
    ! grep -E -- "$1" <<<"$output" || fail "\"$1\" from ${*:2}"
}

# refuses PATTERN COMMAND...: the command fails, and says why.
refuses() {
    local output
    ! output=$("${@:2}" 2>&1) || fail "${*:2} did not fail"
    grep -qE -- "$1" <<<"$output" || fail "no \"$1\" from ${*:2}:"$'\n'"$output"
}

declared_functions() {
    cat include/pincache/*.h | grep -oP '^[a-z].*?\b\Kpincache_\w+(?=\()' | sort
}

# with_pkg_config 'PKG-CONFIG-ARGUMENTS' COMPILER-COMMAND...
with_pkg_config() {
    local names flags
    read -ra names <<<"$1"
    # shellcheck disable=SC2162 # pkg-config escapes spaces
    read -a flags < <(pkg-config --cflags --libs "${names[@]}")
    "${@:2}" -Wall -Wextra -Werror "${flags[@]}" -Wl,-rpath,"$libdir"
}

# runs_as shared|static HOOKS PROGRAM: a build of outside/program.c passes, and is linked as it should be.
runs_as() {
    timeout 60 "$3" "$2"
    if [[ $1 == shared ]]; then
        has "libpincache\.so\.[0-9]+ => $libdir/" ldd "$3"
    else
        lacks 'libpincache(-verbs|-uring|-fabric)?\.so' readelf --dynamic "$3"
    fi
}

build_by_pkg_config() {
    local compiler program=$work/program source=$tests/outside/program.c
    # c++ takes a .c file for C++.
    for compiler in cc c++; do
        with_pkg_config 'pincache-verbs pincache-uring' $compiler "$source" -o "$program"
        runs_as shared 0 "$program"
        with_pkg_config '--static pincache-verbs pincache-uring' $compiler -static "$source" -o "$program"
        runs_as static 0 "$program"
    done
    with_pkg_config pincache-fabric cc "$tests/outside/fabric.c" -o "$program"
    runs_as shared 0 "$program"
    with_pkg_config pincache c++ -std=c++17 -include pincache/pincache.hpp -shared -x c++ /dev/null -x none -o "$program"
    # An empty file asks for none of the hooks' symbols.
    with_pkg_config pincache-hooks cc -Wl,--as-needed -shared -x c /dev/null -x none -o "$program"
    has libpincache-hooks readelf --dynamic "$program"
    with_pkg_config 'pincache-hooks pincache-verbs pincache-uring' cc -Wl,--as-needed "$source" -o "$program"
    runs_as shared 1 "$program"
}

build_by_cmake() {
    local kind
    cmake -S "$tests/outside" -B "$work/cmake" -Dpincache_DIR="$libdir/cmake/pincache"
    cmake --build "$work/cmake"
    for kind in c cxx fabric; do
        runs_as shared 0 "$work/cmake/shared_$kind"
        runs_as static 0 "$work/cmake/static_$kind"
    done
    runs_as shared 1 "$work/cmake/shared_hooked"
    runs_as static 1 "$work/cmake/static_hooked"
    LD_PRELOAD=$libdir/libpincache-hooks.so "$work/cmake/static_c" 1
}

# pincache-copy exits with 3 if this machine has neither io_uring nor RDMA.
run_installed_programs() {
    local status=0
    has "pincache-info $(pkg-config --modversion pincache)" "$prefix/bin/pincache-info" --version
    has "libpincache\.so\.[0-9]+ => $prefix/" ldd "$prefix/bin/pincache-copy"
    "$prefix/bin/pincache-copy" "$BASH" "$work/copy" || status=$?
    if ((status == 3)); then echo 'pincache-copy does not work here'; else cmp "$BASH" "$work/copy"; fi
    has "$libdir/libpincache-hooks" "$prefix/bin/pincache-run" cat /proc/self/maps
    has "$libdir/libpincache-preload" "$prefix/bin/pincache-run" cat /proc/self/maps
    has "FI_PROVIDER_PATH=.*$libdir/pincache-libfabric" "$prefix/bin/pincache-run" env
    has "libpincache\.so\.[0-9]+ => $libdir/" ldd "$libdir/pincache-libfabric/libpincache-fi.so"
    has _pincache_version: timeout 60 "$prefix/bin/pincache-mpirun" --allow-run-as-root -n 1 \
        ompi_info --parsable --param rcache all
}

# use_installation PREFIX LIBDIR: build and run outside programs against it, and run the programs that it installed.
use_installation() {
    prefix=$1 libdir=$2
    export PKG_CONFIG_PATH=$libdir/pkgconfig
    build_by_pkg_config
    build_by_cmake
    run_installed_programs
}
