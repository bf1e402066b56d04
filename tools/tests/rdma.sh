#!/bin/bash
# Usage: rdma.sh BUILD-DIRECTORY
#
# pincache-info in the QEMU guest. This script breaks the guest's RDMA device step by step, so it must run last.
# shellcheck source=packaging/tests/common.sh
. packaging/tests/common.sh

build=$1
info=$build/pincache-info

[[ -e /sys/class/infiniband/rxe0 && ${TEST_GUEST-} ]] || fail 'rdma.sh is for the guest; run make test-guest'
has '^ok +rdma +rxe0 registers memory, and has 1 active port' "$info"
has '^problem +rdma +rxe0 cannot register a page' prlimit --memlock=0 "$build/tools/restricted" no-ipc-lock "$info"
ip link set "$(</sys/class/infiniband/rxe0/parent)" down
has '^note +rdma +rxe0 registers memory, but has no active port' "$info"
rm -r /dev/infiniband
has '^problem +rdma +(the kernel has rxe0|rxe0 cannot be opened)' "$info"
echo '[       OK ] test_pincache_info_tells_what_is_wrong_with_a_device'
