#!/bin/bash
# Usage: example.sh BUILD-DIRECTORY
#
# The progress-thread example, which checks the data that it moves, on a real device. Prints the result as cmocka does.
set -uo pipefail

# arm64 can watch memory only since Linux 6.10, so there nothing may be cached.
hits='[1-9][0-9]*'
[[ $(uname -m) == x86_64 ]] || hits='[0-9]+'

if out=$(timeout 200 "$1/examples/progress_thread") &&
    grep -Eq "^sender: 60 pieces, 0 of them deferred; $hits hits" <<<"$out" &&
    grep -Eq "^receiver: 60 pieces, [1-9][0-9]* of them deferred; $hits hits" <<<"$out"; then
    echo '[       OK ] test_the_progress_thread_example'
else
    printf '%s\n' "$out" '[  FAILED  ] test_the_progress_thread_example'
    exit 1
fi
