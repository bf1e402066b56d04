#!/bin/bash
# Usage: copy.sh BUILD-DIRECTORY BACKEND
#
# pincache-copy as its users meet it. Prints results as cmocka does, for tests/run to count.
# shellcheck disable=SC2317 # the tests are called by name
set -uo pipefail

build=$(realpath "$1") backend=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# A copy that any user can run.
chmod 755 "$work"
cp -a "$build"/pincache-copy "$build"/libpincache*.so* "$work"
program=$work/pincache-copy
head -c $((3 * 1024 * 1024 + 17)) /dev/urandom >"$work/source"
readonly skipped=77 no_backend=3

wrapper=()
copy() {
    timeout 200 "${wrapper[@]}" "$program" --backend "$backend" "$@" >out 2>err
}

# refused STATUS MESSAGE ARGUMENT...: the program exits with STATUS, says MESSAGE, prints no result and changes no file.
refused() {
    local wanted=$1 message=$2 status=0
    shift 2
    copy "$@" || status=$?
    [[ $status == "$wanted" && ! -s out ]]
    grep -q "^pincache-copy: .*$message" err
    [[ $(<dest) == precious && $(find . -name '.pincache*') == '' ]]
}

as_ordinary_user() {
    wrapper=(prlimit "--memlock=$1")
    if ((EUID == 0)); then
        chmod 777 . && chmod 666 dest
        wrapper+=(setpriv "--reuid=$((100000 + BASHPID))" --regid=65534 --clear-groups)
    fi
}

test_copies_with_any_number_of_threads() {
    for threads in 1 2 7; do
        copy --threads "$threads" ../source dest
        cmp ../source dest
        grep -Eq '^with the cache: +[0-9]+ hits, [1-9][0-9]* registrations, [0-9.]+ ms' out
        grep -Eq '^without the cache: 0 hits, (13|26) registrations, [0-9.]+ ms' out
    done
}

test_the_cache_saves_registrations() {
    copy --threads 1 ../source dest
    if grep -q 'cannot watch memory' err; then
        echo "monitor does not work here: $(head -n 1 err)"
        return "$skipped"
    fi
    [[ ! -s err ]]
    grep -Eq '^with the cache: +(12 hits, 1|24 hits, 2) registrations' out
}

test_buffers_are_freed_and_reused_in_a_long_copy() {
    head -c $((20 * 1024 * 1024)) /dev/urandom >long
    copy --threads 1 long dest
    cmp long dest
}

test_empty_and_tiny_files_replace_a_longer_one() {
    for size in 4097 1 0; do
        head -c "$size" ../source >small
        copy small dest
        cmp small dest
    done
}

test_modes_and_links_are_kept() {
    cp ../source 'a script' && chmod 750 'a script' && chmod 600 dest && ln -s dest link
    (umask 022 && copy -- 'a script' -new)
    copy 'a script' link
    [[ $(stat -c %a -- -new) == 750 && $(stat -c %a dest) == 600 && -L link ]]
    cmp ../source dest
}

test_a_bad_source_is_refused() {
    mkfifo fifo
    refused 1 'missing: No such file' missing dest
    refused 1 'is a directory' . dest
    refused 1 'not a regular file' fifo dest
    refused 1 'longer than its size' /proc/self/status dest
}

test_a_bad_dest_is_refused() {
    mkfifo fifo && ln -s nowhere dangling
    refused 1 'is a directory' ../source .
    refused 1 'No such file' ../source no/such/dest
    refused 1 'No such file' ../source ''
    refused 1 'pipe' ../source fifo
    refused 1 'link to nothing' ../source dangling
}

test_dest_equal_to_source_is_refused_under_any_name() {
    ln dest hard && ln -s dest soft
    for name in dest ./dest hard soft; do
        refused 1 'are the same file' dest "$name"
    done
}

test_bad_options_are_refused() {
    for threads in 0 -1 65 2x '' 1.5 99999999999999999999; do
        refused 2 'whole number from 1 to 64' --threads "$threads" ../source dest
    done
    refused 2 'auto, verbs or uring' --backend tcp ../source dest
    refused 2 'unknown option --fast' --fast ../source dest
    refused 2 'needs a value' ../source dest --threads
    refused 2 'a SOURCE and a DEST' dest
    refused 2 'a SOURCE and a DEST' ../source dest more
    copy --help
    grep -q '^usage:' out
}

test_a_failed_write_is_reported() {
    refused 1 'No space left' ../source /dev/full
    [[ -c /dev/full ]]
    wrapper=(prlimit --fsize=1000000)
    refused 1 'File too large' ../source dest
}

test_a_full_disk_leaves_dest_alone() {
    # Root needs no user namespace, and in the guest's chroot could not have one.
    local unshare=(unshare --mount)
    ((EUID == 0)) || unshare+=(--map-root-user)
    if ! "${unshare[@]}" mount -t tmpfs none . 2>err; then
        echo "a mount namespace does not work here: $(head -n 1 err)"
        return "$skipped"
    fi
    mkdir disk
    # shellcheck disable=SC2016 # for the inner shell
    wrapper=("${unshare[@]}" bash -c 'mount -t tmpfs -o size=1m none disk && cp dest disk && "$@"
        status=$?; cp -r disk after; exit $status' -)
    refused 1 'No space left' ../source disk/dest
    cmp dest after/dest
}

test_a_low_memlock_limit_still_copies() {
    head -c 700000 ../source >small && chmod 644 small
    as_ordinary_user $((512 * 1024))
    copy small dest
    cmp small dest
}

test_too_low_a_memlock_limit_is_named() {
    local status=0
    as_ordinary_user 1024
    copy ../source dest || status=$?
    [[ ($status == 1 || $status == "$no_backend") && $(<dest) == precious ]]
    grep -q 'RLIMIT_MEMLOCK is 1 KiB; raise it with ulimit -l' err
}

test_progress_shows_on_a_terminal() {
    script --quiet --return --command "$(printf '%q ' "$program" --backend "$backend" ../source dest)" /dev/null >out
    grep -Eq 'with the cache: +[0-9]+% of 3.0 MiB' out
}

cd "$work" || exit
status=0
copy source first || status=$?
if ((status == no_backend)) && [[ ${TEST_REQUIRE-} != *"$backend"* ]]; then
    echo "${backend/uring/io_uring} does not work here: $(head -n 1 err)"
    echo "[  SKIPPED ] test_copy_by_$backend"
    exit 0
fi

failed=0
for name in $(compgen -A function test_); do
    # shellcheck disable=SC2053 # it is a pattern
    [[ $name == ${TEST_ONLY:-*} ]] || continue
    mkdir "$work/$name" && cd "$work/$name" && echo precious >dest || exit
    (
        set -eE
        trap '(($? == skipped)) || echo "line $LINENO: $BASH_COMMAND"' ERR
        "$name"
    )
    case $? in
    0) echo "[       OK ] $name" ;;
    "$skipped") echo "[  SKIPPED ] $name" ;;
    *)
        cat out err
        echo "[  FAILED  ] $name"
        failed=1
        ;;
    esac
    rm -rf "${work:?}/$name"
done
exit "$failed"
