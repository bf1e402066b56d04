#!/bin/bash
# Usage: long.sh BUILD-DIRECTORY
#
# Preload the hooks into a program that is built with each sanitizer by each compiler. Under HOOKS and WIDE every
# transfer must land, under HOST some must be lost, and the sanitizer must find nothing. Then run the race in full.
set -uo pipefail

build=$1 failed=0

try() {
    local output
    if output=$(env "$@" 2>&1); then
        echo "ok      $*"
        grep 'does not work here' <<<"$output"
    else
        printf '%s\nFAILED  %s\n' "$output" "$*"
        failed=1
    fi
}

for program in "$build"/tests/hooks-program-{g++,clang++}-{address,thread}; do
    for monitor in hooks wide host; do
        try ASAN_OPTIONS=detect_stack_use_after_return=1 LD_PRELOAD="$build/libpincache-hooks.so" "$program" "$monitor"
    done
done
try "$build/tests/test_hooks_race"
exit $failed
