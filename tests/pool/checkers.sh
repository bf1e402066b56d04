#!/bin/bash
# Usage: checkers.sh BUILD-DIRECTORY
#
# With the library's ordinary build, ASan and valgrind must report each misuse of a pool's blocks, and nothing else.
# shellcheck source=packaging/tests/common.sh
. packaging/tests/common.sh

build=$1

# sees_mistakes REPORT COMMAND...
sees_mistakes() {
    local name
    "${@:2}" no_mistake >"$work/output" 2>&1 || fail "${*:2} no_mistake:"$'\n'"$(<"$work/output")"
    for name in overrun_{by_one,into_a_neighbour,in_a_hole,after_shrinking} use_after_{free,moving}; do
        "${@:2}" "$name" >"$work/output" 2>&1 && fail "${*:2} did not see $name"
        [[ $(<"$work/output") == mistake*"$1"* ]] || fail "${*:2} $name:"$'\n'"$(<"$work/output")"
    done
}

sees_mistakes use-after-poison env ASAN_OPTIONS=symbolize=0 "$build/tests/misuse-asan"
sees_mistakes 'Invalid write of size 1' valgrind --quiet --error-exitcode=1 "$build/tests/misuse"
