#!/bin/bash
# Usage: headers.sh BUILD-DIRECTORY
#
# What a program sees of the headers, and of the libraries' symbols.
# shellcheck source=packaging/tests/common.sh
. packaging/tests/common.sh

build=$1
strict=(-Iinclude -pedantic -Wall -Wextra -Wundef -Wconversion -Werror)

test_each_header_stands_alone() {
    local header
    for header in include/pincache/*.h; do
        printf '#include <%s>\n' "${header#*/}" "${header#*/}" >"$work/alone.c"
        cc -std=c99 "${strict[@]}" -fsyntax-only "$work/alone.c"
        c++ -std=c++11 "${strict[@]}" -fsyntax-only "$work/alone.c"
    done
    for header in include/pincache/*.hpp; do
        printf '#include <%s>\n' "${header#*/}" "${header#*/}" | c++ -std=c++17 "${strict[@]}" -fsyntax-only -x c++ -
    done
}

# Each function that takes "const void *addr" is called with a fresh buffer, and with zeros for the rest.
test_a_fresh_buffer_brings_no_warning() {
    local compiler level
    {
        printf '#include <%s>\n' stdlib.h "$PWD"/include/pincache/*.h
        cat include/pincache/*.h | tr -d '\n' | grep -oP 'pincache_\w+\([^()]*const void \*[^()]*\)(?=;)' |
            sed -E 's/const void \*\w+/@/; s/([(,])[^@(,)]*\w/\10/g; s/@/fresh/' |
            sed -E 's/^(\w+).*/void call_\1(void) { void *fresh = malloc(99); &; free(fresh); }/'
    } >"$work/fresh.c"
    has 'pincache_acquire\(0, fresh,0,0,0\)' cat "$work/fresh.c"
    for compiler in cc c++; do
        for level in -O0 -O2; do
            $compiler $level "${strict[@]}" -c "$work/fresh.c" -o "$work/fresh.o"
        done
    done
}

# defined NM-ARGUMENT...
defined() {
    nm --defined-only --extern-only "$@" | awk '$2 != "A" && NF == 3 { sub(/@.*/, "", $3); print $3 }' | sort
}

test_exactly_the_declared_functions_are_exported() {
    diff <(declared_functions) <(defined --dynamic "$build"/libpincache{,-verbs,-uring,-fabric}.so)
    diff <(declared_functions) <(defined "$build"/libpincache{,-verbs,-uring,-fabric}.a)
}

test_each_header_stands_alone
test_a_fresh_buffer_brings_no_warning
test_exactly_the_declared_functions_are_exported
