# shellcheck shell=bash disable=SC2154 # tests/run reads this file, and sets the variables

host() {
    try_each
    try tools/tests/copy.sh "$build" verbs
}

guest() {
    try "$tests/test_verbs"
    try tests/verbs/example.sh "$build"
    try tools/tests/copy.sh "$build" verbs
}
