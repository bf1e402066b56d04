#!/bin/bash
# Usage: clone.sh SOURCE-ARCHIVE
#
# Install as a user would: clone what is committed, install it, and follow the manual. If this tree is not a git
# repository, one is first made from the archive.
# shellcheck source=packaging/tests/common.sh
. packaging/tests/common.sh

origin=$PWD prefix=$work/prefix libdir=$work/prefix/lib
if [[ ! -e .git ]] || ! git rev-parse --verify --quiet HEAD >/dev/null; then
    origin=$work/origin
    git init --quiet "$origin"
    tar -xf "$1" -C "$origin" --strip-components=1
    git -C "$origin" add .
    git -C "$origin" -c user.name=test -c user.email= commit --quiet --message=sources
fi
git -c advice.detachedHead=false clone --quiet --depth=1 "file://$origin" "$work/clone"
cd "$work/clone"

test_each_function_has_a_manual_page() {
    local name
    cd "$prefix/share/man"
    # Two warnings are expected: the pages have no date, and some only point to another page.
    lacks . sh -c 'mandoc -T lint -W warning man3/* 2>&1 | grep -v "missing date\|so is fragile" || :'
    for name in $1; do
        has "[ *]$name\(" cat "man3/$name.3"
    done
}

# The C blocks that start with an #include are whole files, and those with a main are programs.
test_the_examples_of_the_manual_work() {
    local example status
    mkdir "$work/examples"
    awk -v to="$work/examples/" '
        /^```/ { file = ""; starting = /^```c$/; next }
        starting && /^#include/ { file = FILENAME; sub(/.*\//, "", file); file = to file "-" FNR ".c" }
        { starting = 0 }
        file { print >file }' "$prefix"/share/doc/pincache/{README.md,docs/*.md}
    has 'int main' cat "$work"/examples/README*.c
    for example in "$work"/examples/*.c; do
        if ! grep -q '^int main' "$example"; then
            with_pkg_config 'pincache-verbs pincache-uring' cc -O2 -c "$example" -o "$example.o"
            continue
        fi
        with_pkg_config 'pincache-verbs pincache-uring' cc -O2 "$example" -o "$example.out"
        status=0
        "$example.out" >"$example.txt" || status=$?
        if grep -E '^(note|problem) +(io_uring|monitor)' < <("$prefix/bin/pincache-info"); then
            echo "${example##*/} does not work here"
            continue
        fi
        ((status == 0))
        # What it prints is in its last comment.
        has "^$(grep -oP '/\* \K.*(?= \*/)' "$example" | tail -n 1)\$" cat "$example.txt"
    done
}

functions=$(declared_functions)
make
touch "$work/built"
make install PREFIX="$prefix"
lacks . find build -newer "$work/built"
lacks . git status --porcelain
cd "$work"
rm -rf clone
use_installation "$prefix" "$libdir"
test_each_function_has_a_manual_page "$functions"
test_the_examples_of_the_manual_work
