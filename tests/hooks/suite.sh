# shellcheck shell=bash disable=SC2154 # tests/run reads this file, and sets the variables

host() {
    local name hooks=$build/libpincache-hooks.so
    local hooked=(LD_PRELOAD="$hooks")
    # ThreadSanitizer makes no callback for aligned blocks, so beside it hits go on probing.
    [[ $build == */thread ]] || hooked+=(TEST_HOOKS=1)
    try "$tests/test_hooks"
    try "$tests/test_hooks_monitor"
    try TEST_ONLY='*_io_uring' "$tests/test_hooks_data"
    # make test-hooks-long runs this race at its full length.
    try TEST_SHRINK=20 "$tests/test_hooks_race"
    for name in lost_pages allocators host; do
        try "${hooked[@]}" "$tests/test_$name"
    done
    # The rest needs a build without a sanitizer, which brings its own allocator.
    if [[ $sanitized ]]; then
        try TEST_SHRINK=20 "${hooked[@]}" TEST_ONLY='test_no_*' "$tests/test_race"
        return
    fi
    try "${hooked[@]}" "$tests/test_race"
    # UCX's patches send libc's own mmap through syscall(), which is wrapped. So the test that expects stale hits
    # without the probe would find none, and is left out.
    try "${hooked[@]}" TEST_RESTRICT=ucx-bistro TEST_SHRINK=20 TEST_ONLY='test_no_*' "$tests/test_race"
    try TEST_HOOKS=0 LD_PRELOAD="$hooks" TEST_RESTRICT=ucx-reloc TEST_SHRINK=20 TEST_ONLY='test_no_*' "$tests/test_race"
    for name in jemalloc:libjemalloc.so.2 tcmalloc:libtcmalloc_minimal.so.4 mimalloc:libmimalloc.so.2; do
        local allocator=(TEST_ALLOCATOR="${name%:*}" MIMALLOC_DECOMMIT_DELAY=0)
        try "${allocator[@]}" LD_PRELOAD="${name#*:}" "$tests/test_allocators"
        try "${allocator[@]}" TEST_HOOKS=1 LD_PRELOAD="$hooks ${name#*:}" "$tests/test_allocators"
        try "${allocator[@]}" TEST_HOOKS=0 LD_PRELOAD="${name#*:} $hooks" "$tests/test_allocators"
    done
    # Real transfers under each allocator. The run under HOST must lose data, to prove that pages were given back.
    for name in '' libjemalloc.so.2 libtcmalloc_minimal.so.4 libmimalloc.so.2; do
        try MIMALLOC_DECOMMIT_DELAY=0 LD_PRELOAD="$hooks $name" "$tests/hooks-program" hooks
        try MIMALLOC_DECOMMIT_DELAY=0 LD_PRELOAD="$hooks $name" "$tests/hooks-program" host
    done
    try TEST_REFUSAL='ahead of the allocator' LD_PRELOAD=libjemalloc.so.2 "$tests/test_hooks_monitor"
    try TEST_REFUSAL=malloc_usable_size LD_PRELOAD="$hooks $tests/libhooks-sizeless.so" "$tests/test_hooks_monitor"
    try tests/hooks/bystanders.sh "$hooks"
}

guest() {
    [[ ! $sanitized ]] || return 0
    try "$tests/test_hooks"
    try TEST_ONLY='*_verbs' "$tests/test_hooks_data"
    # Reserve four huge pages in the guest, on top of any that other suites have reserved.
    echo $(($(</proc/sys/vm/nr_hugepages) + 4)) >/proc/sys/vm/nr_hugepages
    try TEST_HUGE_PAGES=1 "$tests/test_hooks_monitor"
}

old_guest() {
    try TEST_ONLY='*_verbs' "$tests/test_hooks_data"
    try TEST_ONLY='test_without_userfaultfd_*' "$tests/test_hooks_monitor"
}
