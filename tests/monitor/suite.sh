# shellcheck shell=bash disable=SC2154 # tests/run reads this file, and sets the variables

host() {
    local name
    # The plain build runs the race in full. A sanitizer makes each mapping several times as slow.
    try_each ${sanitized:+TEST_SHRINK=20}
    for name in lost_pages unwatchable kinds extents; do
        try TEST_RESTRICT=no-procmap-query "$tests/test_$name"
        try TEST_RESTRICT=ordinary-user "$tests/test_$name"
    done
    try TEST_RESTRICT=no-procmap-query TEST_SHRINK=200 TEST_ONLY='test_no_*' "$tests/test_race"
    try TEST_RESTRICT=no-procmap-query TEST_SHRINK=4 "$tests/test_heaps"
    try TEST_RESTRICT=no-procmap-query TEST_ONLY='*mlockall' "$tests/test_footprint"
    # ThreadSanitizer keeps the hooks out of force.
    [[ $build == */thread ]] || try LD_PRELOAD="$build/libpincache-hooks.so" TEST_HOOKS=1 TEST_SHRINK=10 "$tests/test_footprint"
}

guest() {
    local name
    [[ ! $sanitized ]] || return 0
    for name in lost_pages unwatchable forbidden race extents; do
        try "$tests/test_$name"
    done
    # Reserve four huge pages in the guest, on top of any that other suites have reserved.
    echo $(($(</proc/sys/vm/nr_hugepages) + 4)) >/proc/sys/vm/nr_hugepages
    try TEST_HUGE_PAGES=1 "$tests/test_kinds"
    try TEST_SHRINK=10 TEST_ONLY='*_last_close*' "$tests/test_footprint"
    try TEST_SHRINK=10 TEST_ONLY='*_one_mapping' "$tests/test_heaps"
}
