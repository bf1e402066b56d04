# shellcheck shell=bash disable=SC2154 # tests/run reads this file, and sets the variables

export TEST_CALLERS=$tests/callers
run=$build/pincache-run

host() {
    try "$run" "$tests/test_preload"
    try "$run" --remote "$tests/test_preload"
    try TEST_ONLY='test_who_*' "$run" --skip ucx "$tests/test_preload"
    try TEST_ONLY='test_who_*' "$run" --skip verbs "$tests/test_preload"
    try TEST_ONLY='test_who_hides_*' TEST_QUIET=1 PINCACHE_LOG=' Off ' "$run" "$tests/test_preload"
    try TEST_ONLY='test_fork_*' RDMAV_FORK_SAFE=1 "$run" "$tests/test_preload"
    # Libraries that have a sanitizer cannot be preloaded into the system's programs.
    [[ $sanitized ]] || try tools/run/tests/launcher.sh "$build"
}

guest() {
    [[ $sanitized ]] || try "$tests/test_preload_device"
    try "$run" "$tests/test_preload_device"
    try "$run" "$tests/test_preload_late"
}
