# shellcheck shell=bash disable=SC2154 # tests/run reads this file, and sets the variables

host() {
    local name
    # The plain build runs the race in full. A sanitizer makes each mapping several times as slow.
    try_each ${sanitized:+TEST_SHRINK=20}
    for name in lost_pages unwatchable; do
        try TEST_RESTRICT=no-procmap-query "$tests/test_$name"
        try TEST_RESTRICT=ordinary-user "$tests/test_$name"
    done
}

guest() {
    local name
    [[ ! $sanitized ]] || return 0
    for name in lost_pages unwatchable forbidden race; do
        try "$tests/test_$name"
    done
}
