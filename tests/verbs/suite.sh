# shellcheck shell=bash disable=SC2154 # tests/run reads this file, and sets the variables

host() {
    try_each
    try tools/tests/copy.sh "$build" verbs
}

guest() {
    try "$tests/test_verbs"
    try tests/verbs/example.sh "$build"
    # Under a sanitizer each start of the program takes seconds here, so skip the tests of files and options. The host
    # runs those.
    try ${sanitized:+TEST_ONLY='test_@(copies|buffers|a_low)_*'} tools/tests/copy.sh "$build" verbs
}
