#!/bin/bash
# Usage: bystanders.sh LIBPINCACHE-HOOKS
#
# Programs that use no RDMA must print the same and exit alike with the hooks preloaded, as they are under pincache-run.
set -euo pipefail

hooks=$(realpath "$1") work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Pipelines and children, threads, truncation, dlopen, a signal and a failure.
# shellcheck disable=SC2016 # the inner shell expands it
job='
    seq 200000 | sort --parallel=4 -S 1M -T . -r | gzip | gzip -d | cksum
    truncate -s 1M file && fallocate --punch-hole -l 4096 file && truncate -s 10 file && stat -c %s file
    echo café | iconv -f UTF-8 -t UTF-16 | od -x
    grep Threads /proc/self/status && ls /proc/self/fd
    if command -v python3 >/dev/null; then
        python3 -c "import mmap, threading
m = mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE); m.resize(1 << 21); m.madvise(mmap.MADV_DONTNEED)
threading.Thread(target=print, args=[len(m)]).start()"
    fi
    sh -c "kill -PIPE \$\$"; echo $?
    truncate -c -s 1 /; echo $?'

cd "$work"
mkdir plain hooked
(cd plain && bash -c "$job" >output 2>&1)
(cd hooked && LD_PRELOAD=$hooks bash -c "$job" >output 2>&1)
diff {plain,hooked}/output
grep -qx 10 hooked/output
LD_PRELOAD=$hooks grep -q libpincache-hooks /proc/self/maps
