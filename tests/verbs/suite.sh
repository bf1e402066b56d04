# shellcheck shell=bash disable=SC2154 # tests/run reads this file, and sets the variables

host() {
    try_each
    try tools/tests/copy.sh "$build" verbs
}

guest() {
    try "$tests/test_verbs"
    try tests/verbs/example.sh "$build"
    # Each start takes seconds under a sanitizer here. The rest is about files and options, which the host covers.
    try ${sanitized:+TEST_ONLY='test_@(copies|buffers|a_low)_*'} tools/tests/copy.sh "$build" verbs
}
