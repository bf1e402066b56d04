# shellcheck shell=bash disable=SC2154 # tests/run reads this file, and sets the variables

host() {
    try "$tests/test_cxx"
}
