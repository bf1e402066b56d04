# shellcheck shell=bash disable=SC2154 # tests/run reads this file, and sets the variables

host() {
    local name hooks=$build/libpincache-hooks.so
    local hooked=(LD_PRELOAD="$hooks")
    # ThreadSanitizer does not tell of its aligned blocks, so beside it hits go on probing.
    [[ $build == */thread ]] || hooked+=(TEST_HOOKS=1)
    try_each
    for name in lost_pages allocators host; do
        try "${hooked[@]}" "$tests/test_$name"
    done
    # The rest needs a build without a sanitizer, which brings its own allocator.
    if [[ $sanitized ]]; then
        try TEST_SHRINK=20 "${hooked[@]}" TEST_ONLY='test_no_*' "$tests/test_race"
        return
    fi
    try "${hooked[@]}" "$tests/test_race"
    try "${hooked[@]}" TEST_RESTRICT=ucx-bistro TEST_SHRINK=20 "$tests/test_race"
    try TEST_HOOKS=0 LD_PRELOAD="$hooks" TEST_RESTRICT=ucx-reloc TEST_SHRINK=20 TEST_ONLY='test_no_*' "$tests/test_race"
    for name in jemalloc:libjemalloc.so.2 tcmalloc:libtcmalloc_minimal.so.4 mimalloc:libmimalloc.so.2; do
        local allocator=(TEST_ALLOCATOR="${name%:*}" MIMALLOC_DECOMMIT_DELAY=0)
        try "${allocator[@]}" LD_PRELOAD="${name#*:}" "$tests/test_allocators"
        try "${allocator[@]}" TEST_HOOKS=1 LD_PRELOAD="$hooks ${name#*:}" "$tests/test_allocators"
        try "${allocator[@]}" TEST_HOOKS=0 LD_PRELOAD="${name#*:} $hooks" "$tests/test_allocators"
    done
}

guest() {
    [[ $sanitized ]] || try "$tests/test_hooks"
}
