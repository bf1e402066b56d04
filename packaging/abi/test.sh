#!/bin/bash
# Usage: test.sh LIBPINCACHE.A
#
# Change a copy of the headers or the version script in each way, and see that the ABI check fails on the breaks and
# passes the rest.
set -euo pipefail

top=$PWD objects=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# dump NAME SED-SCRIPT
dump() {
    mkdir "$work/$1"
    cd "$work/$1"
    cp -r "$top/include" "$top/src/exports.map" .
    echo -Wl,-soname,libpincache.so.0 >options
    sed -i "$2" include/pincache/*.h exports.map options
    cc -shared @options -Wl,--version-script=exports.map,--whole-archive "$objects" -Wl,--no-whole-archive -o library.so
    "$top/packaging/abi/dump" dump library.so
}

# breaks NAME WHAT-THE-REPORT-NAMES SED-SCRIPT
breaks() {
    dump "$1" "$3"
    if "$top/packaging/abi/compare" "$work/baseline/dump" dump >report 2>&1 || ! grep -q "$2" report; then
        cat report && echo "$1 went unnoticed" && exit 1
    fi
    echo "breaks: $1"
}

grow='/uint64_t uncached_by/a uint64_t added_member;'
dump baseline ''
dump additions "$grow
    /size_t max_device_bytes; /a struct pincache_region added_struct;
    /PINCACHE_MONITOR_WIDE,/a\\    PINCACHE_ADDED_MONITOR,
    /PINCACHE_STABLE =/a\\    PINCACHE_ADDED_FLAG = 1 << 29,
    /^int pincache_fd/a int pincache_added_function(void);"
(($(cat dump/* | grep -oiE 'added_[a-z]+' | sort -u | wc -l) == 5))
"$top/packaging/abi/compare" "$work/baseline/dump" dump

breaks member-inserted pincache_config '/enum pincache_reclaim reclaim;/a size_t between;'
breaks members-swapped-and-grown pincache_stats "$grow"$'\n''s/uint64_t pins, unpins;/uint64_t unpins, pins;/'
breaks member-narrowed pincache_backend 's/uint64_t flags;/uint32_t flags;/'
breaks last-member-removed pincache_pool_config '/(.segment_free)/d'
breaks fixed-struct-grown pincache_region '/^    void .arg;/a void *more;'
breaks callback-changed pincache_backend 's/void (.close)(void/int (*close)(void/'
breaks parameter-widened pincache_verbs_open 's/unsigned extra_access/uint64_t extra_access/'
breaks flag-changed PINCACHE_STABLE 's/PINCACHE_STABLE = 1 << 17/PINCACHE_STABLE = 1 << 29/'
breaks function-hidden pincache_flush 's/local: /local: pincache_flush; /'
breaks version-renamed pincache_open 's/^PINCACHE_0 /PINCACHE_1 /'
breaks soname-changed libpincache.so.0 's/libpincache.so.0/libpincache.so.1/'
