#!/bin/bash
# Usage: softroce-run guest.sh BUILD-DIRECTORY
#
# The component on real verbs. Most jobs use the transport in rc/, the only one here that pins memory.
# shellcheck disable=SC2317 # the tests are called by name
source integrations/openmpi/tests/common.sh

cp -a "$build/integrations/openmpi/rc" "$work"
rc=(-n 2 --mca btl 'self,rc' --mca osc rdma --mca osc_rdma_btls rc)
export OMPI_MCA_mca_base_component_path=$work/rc:SYSTEM_DEFAULT
export TEST_THREADS=2 TEST_ROUNDS=3 TEST_KIB=256
# Under emulation it takes seconds to look for hardware that is not there.
export HWLOC_PLUGINS_PATH=/nonexistent HWLOC_COMPONENTS=-linuxio,-x86 FI_VERBS_USE_DMABUF=0
# Nothing else makes the device usable by ordinary users: the guest has no udev.
chmod 666 /dev/infiniband/*

as_ordinary_user() {
    launcher=(prlimit --memlock=$((8 << 20)) setpriv --reuid=65534 --regid=65534 --clear-groups "${launcher[@]}")
}

test_in_the_guest_threads_send_put_and_get() {
    moves "${rc[@]}" -- send put get
}

test_in_the_guest_threads_get_wrong_bytes_without_invalidation() {
    fails 'threads: wrong byte' job "${rc[@]}" -x "LD_PRELOAD=$work/no_invalidation.so" "$work/threads" send
}

test_in_the_guest_an_ordinary_user_with_8_mib() {
    as_ordinary_user
    TEST_KIB=512 TEST_ROUNDS=2 moves "${rc[@]}" -- crowd send put get
    both_ranks_count pin_failures
    both_ranks_count evictions
}

test_in_the_guest_the_packaged_verbs_transport_as_an_ordinary_user() {
    as_ordinary_user
    TEST_KIB=128 TEST_ROUNDS=2 moves -n 2 "${ofi[@]}" --mca btl_ofi_provider_include verbs -- send put get
}

test_in_the_guest_ob1_under_pincache_run() {
    launcher=(mpirun)
    TEST_ROUNDS=2 moves "${rc[@]}" "$build/pincache-run" -- send
}

# This test lifts RLIMIT_MEMLOCK, which the guest's root may do and a user on the host may not.
test_in_the_guest_regions_merge_where_locked_memory_is_unlimited() {
    TEST_ONLY='test_regions_merge*' TEST_REQUIRE=unlimited-memlock job -n 1 "$build/integrations/openmpi/test_module"
    grep -q 'OK . test_regions_merge' out
}

# shellcheck disable=SC2046 # the names have no spaces
run_cases $(compgen -A function test_)
