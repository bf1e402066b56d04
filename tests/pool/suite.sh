# shellcheck shell=bash disable=SC2154 # tests/run reads this file, and sets the variables

host() {
    local name
    for name in pool pool_segments pool_threads pool_property; do
        try "$tests/test_$name"
    done
    [[ $sanitized ]] || try "$tests/test_pool_malloc"
}
