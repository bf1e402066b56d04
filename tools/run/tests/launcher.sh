#!/bin/bash
# Usage: launcher.sh BUILD-DIRECTORY
#
# pincache-run as a command: its options, what it sets, and what it passes on. It needs no device.
# shellcheck disable=SC2016,SC2317 # the inner shells expand their own words; the tests are called by name
set -uo pipefail
source tools/run/tests/cases.sh

build=$(realpath "$1")
run=$build/pincache-run
unset "${!PINCACHE_@}" "${!UCX_@}" "${!FI_@}" "${!OMPI_@}" LD_PRELOAD ASAN_OPTIONS

# exits STATUS COMMAND...
exits() {
    local status=0
    "${@:2}" >out 2>err || status=$?
    ((status == $1))
}

# copy_to DIRECTORY FILE...: a build that has pincache-run, the libraries that are always built, and these.
copy_to() {
    mkdir -p "$1"
    cp -a "$run" "$build"/libpincache{,-hooks}.so* "${@:2}" "$1"
}

# fake_component VERSION: a build whose Open MPI component is for that version.
fake_component() {
    copy_to copy
    mkdir -p copy/openmpi
    touch copy/openmpi/mca_rcache_grdma.so
    echo "$1" >copy/openmpi/version
    only_openmpi=(copy/pincache-run --skip 'ucx,libfabric,verbs')
}

test_a_program_without_rdma_sees_only_its_own_business() {
    exits 0 "$run" --stats sh -c 'cat; printf "[%s]" "$@"; ls /proc/$$/task | wc -l' sh '' 'a b' --stats <<<input
    [[ $(<out) == $'input\n[][a b][--stats]1' && ! -s err ]]
    exits 0 "$run" cat /proc/self/maps
    has libpincache-hooks out
    has libpincache-preload out
    lacks 'libibverbs|libfabric\.' out
    [[ $("$run" ls /proc/self/fd) == "$(ls /proc/self/fd)" ]]
}

test_the_status_and_signals_are_the_programs() {
    exits 42 "$run" -- sh -c 'exit 42'
    exits 143 "$run" sh -c 'kill -TERM $$'
    "$run" sh -c 'echo $$' >out &
    wait $!
    [[ $(<out) == "$!" ]]
    [[ $(trap '' USR1 CHLD && "$run" grep SigIgn /proc/self/status) == \
        "$(trap '' USR1 CHLD && env grep SigIgn /proc/self/status)" ]]
}

test_bad_input_is_named_and_runs_nothing() {
    exits 125 "$run"
    has 'no program' err
    exits 125 "$run" --stat5 touch ran
    has 'unknown option --stat5' err
    exits 125 "$run" --skip ucx,mpich touch ran
    has 'not "mpich"' err
    exits 125 "$run" --skip
    exits 127 "$run" ./absent
    has 'cannot run ./absent' err
    exits 126 "$run" ./err
    [[ ! -e ran ]]
    exits 0 "$run" --help
    has '^Usage: pincache-run' out
}

test_a_dry_run_prints_what_a_shell_can_run() {
    exits 0 "$run" --dry-run --stats sh -c 'echo "$1" $PINCACHE_STATS $UCX_RCACHE_ENABLE $FI_HOOK >ran' sh "it's so"
    [[ ! -e ran ]]
    sh out
    [[ $(<ran) == "it's so advice n pincache" ]]
}

test_the_users_lists_are_kept() {
    exits 0 env LD_PRELOAD=libm.so.6 FI_PROVIDER_PATH=@/mine FI_HOOK=perf ASAN_OPTIONS=verbosity=0 "$run" "$run" env
    has "^LD_PRELOAD=$build/libpincache-hooks.so.[0-9]+:$build/libpincache-preload.so:libm.so.6$" out
    has "^FI_PROVIDER_PATH=@/mine:$build/libfabric$" out
    has '^FI_HOOK=pincache;perf$' out
    has '^ASAN_OPTIONS=verbosity=0:verify_asan_link_order=0$' out
    [[ ! -s err ]]
}

test_libfabric_still_finds_the_providers_that_it_would_have() {
    mkdir -p lib/libfabric other
    touch lib/libfabric.so.1 lib/libfabric/libone-fi.so other/libtwo-fi.so
    exits 0 env LD_LIBRARY_PATH="$PWD/lib:$PWD/other" "$run" printenv FI_PROVIDER_PATH
    has "^$PWD/lib/libfabric:$PWD/other:(.*:)?$build/libfabric$" out
}

test_an_overruled_variable_is_named_once_a_job() {
    export UCX_RCACHE_ENABLE=y FI_MR_CACHE_MAX_COUNT=9 UCX_MEM_EVENTS=no UCX_IB_MEM_REG_OVERHEAD=1us
    exits 0 env PMI_RANK=0 "$run" printenv UCX_RCACHE_ENABLE FI_MR_CACHE_MAX_COUNT UCX_IB_MEM_REG_OVERHEAD
    [[ $(<out) == $'n\n0\n1us' && $(wc -l <err) == 2 ]]
    has 'overruling UCX_RCACHE_ENABLE=y' err
    has 'overruling FI_MR_CACHE_MAX_COUNT=9' err
    exits 0 env PMI_RANK=1 "$run" true
    [[ ! -s err ]]
    exits 0 env PMI_RANK=0 PINCACHE_LOG=' Off ' "$run" true
    [[ ! -s err ]]
}

test_a_skipped_stack_is_left_alone() {
    exits 0 "$run" --skip ucx --skip=openmpi env
    lacks '^(UCX|OMPI)_' out
    has '^PINCACHE_RUN=libfabric,verbs$' out
    exits 0 "$run" --skip libfabric env
    lacks '^FI_' out
    exits 0 "$run" "$run" --skip ucx printenv PINCACHE_RUN
    has ucx out
    has 'cannot skip ucx' err
}

test_a_stack_whose_part_is_missing_keeps_its_cache() {
    copy_to copy
    exits 0 copy/pincache-run env
    lacks '^(UCX|FI|OMPI)_' out
    has 'ucx does not get pincache' err
    has 'libfabric keeps its own cache' err
}

test_open_mpi_gets_only_a_component_of_its_own_version() {
    fake_component 5.0.7
    export OMPI_COMM_WORLD_SIZE=2 OMPI_MCA_rcache=^gpusm
    exits 0 env OMPI_VERSION=5.0.7 "${only_openmpi[@]}" env
    has "^OMPI_MCA_opal_mca_base_component_path=$PWD/copy/openmpi:SYSTEM_DEFAULT" out
    has '^OMPI_MCA_opal_rcache=\^grdma,gpusm$' out
    has '^OMPI_MCA_memory=\^patcher$' out
    [[ ! -s err ]]
    exits 0 env OMPI_VERSION=5.0.7 OMPI_MCA_mpi_leave_pinned=1 "${only_openmpi[@]}" env
    has '^OMPI_MCA_mpi_leave_pinned=-1$' out
    has 'overruling OMPI_MCA_mpi_leave_pinned=1' err
    exits 0 env OMPI_VERSION=5.0.8 "${only_openmpi[@]}" env
    lacks 'component_path|opal_rcache' out
    has 'ob1 .* no cache' err
}

test_open_mpi_4_is_asked_for_its_version() {
    fake_component 4.1.99
    printf '#!/bin/sh\necho Open MPI v4.1.99\n' >ompi_info
    chmod +x ompi_info
    exits 0 env PATH="$PWD:$PATH" "${only_openmpi[@]}" env
    has '^PINCACHE_RUN=openmpi$' out
    exits 0 "${only_openmpi[@]}" env
    lacks '^OMPI_' out
}

test_a_static_program_is_named() {
    exits 0 "$run" busybox true
    has 'busybox is linked statically' err
}

test_it_works_from_a_link_and_from_a_directory_with_a_space() {
    copy_to 'a b' "$build/libpincache-preload.so"
    ln -s 'a b/pincache-run' link
    exits 0 ./link --skip libfabric cat /proc/self/maps
    has 'a b/libpincache-hooks' out
    has 'a b/libpincache-preload' out
    [[ ! -s err ]]
    mv 'a b' a:b
    exits 125 a:b/pincache-run true
    has colon err
}

# shellcheck disable=SC2046 # the names have no spaces
run_cases $(compgen -A function test_)
