# shellcheck shell=bash disable=SC2154 # tests/run reads this file, and sets the variables

host() {
    try_each
    try TEST_RESTRICT=no-membarrier "$tests/test_limits"
}

guest() {
    try "$tests/test_memlock"
}
