# shellcheck shell=bash disable=SC2154 # tests/run reads this file, and sets the variables

host() {
    try_each
    try tools/tests/copy.sh "$build" uring
}

guest() {
    [[ $sanitized ]] || try "$tests/test_uring"
}
