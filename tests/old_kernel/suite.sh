# shellcheck shell=bash disable=SC2154 # tests/run reads this file, and sets the variables

host() { :; }

# The tests that depend on the kernel: barriers, futexes, forks, real registrations, and the hooks in place of a userfaultfd.
old_guest() {
    local name
    for name in old_kernel reclaim verbs; do
        try "$tests/test_$name"
    done
    try "$build/torture/torture-hooked" 2 'verbs/@(hooks|wide)/thread/*'
}
