# shellcheck shell=bash disable=SC2154 # tests/run reads this file, and sets the variables

host() {
    try_each
    try "$tests/loader" "$build/libpincache.so"
    try TEST_RESTRICT=no-membarrier "$tests/test_leases"
    try TEST_RESTRICT=no-membarrier "$tests/test_reclaim"
}
