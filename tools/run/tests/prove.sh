#!/bin/bash
# Usage: softroce-run prove.sh BUILD-DIRECTORY debian|conda
#
# Unmodified programs on that distribution's stacks, with real pins. TEST_ONLY is a pattern for the cases to run.
# shellcheck disable=SC2317 # the cases are called by name
set -uo pipefail

build=$(realpath "$1")
programs=$build/run
source tools/run/tests/cases.sh
source tools/run/tests/stacks.sh
unset "${!PINCACHE_@}" LD_LIBRARY_PATH
run=("$build/pincache-run" --stats)

job() {
    timeout -k 5 400 "$@" >out 2>err
}

# total KEY [PATTERN]: the sum of a statistic over the caches whose line matches.
total() {
    grep "^pincache: hits=.*${2-}" err | grep -o " $1=[0-9]*" | awk -F = '{ sum += $2 } END { print sum + 0 }'
}

# messages corrupt|sent
messages() {
    awk -v kind="$1" '/messages were/ { sum += kind == "corrupt" ? $2 : $4 } END { print sum + 0 }' out
}

# corrupt_on_stock COMMAND...: the job finds corrupt messages. We kill it once it has printed its result, because stock
# UCX can hang or crash while it exits.
corrupt_on_stock() {
    : >out
    timeout -k 5 400 "$@" >>out 2>err &
    while kill -0 $! 2>/dev/null && lacks 'messages were' out; do sleep 0.5; done
    kill $! 2>/dev/null || :
    wait $! || :
    (($(messages corrupt) > 0))
}

# served_by ucx|libfabric|verbs: that layer cached, with the hooks in force, and no other cached the same memory again.
served_by() {
    (($(total misses " name=$1") > 0 && $(total misses) == $(total misses " name=$1")))
    lacks 'hooks=0|UCX +(WARN|ERROR)|not a setting' <(cat out err)
}

# With its cache off, UCX can stop registering at all, and then passes any check of the data. Every second message is
# from a buffer that has just been used, so a rank that registers must have hits.
right_with_hits() {
    (($(messages sent) > 0 && $(messages corrupt) == 0))
    served_by "$1"
    (($(total hits ' rank=0 ') * 3 >= $(messages sent) && $(total hits ' rank=1 ') * 3 >= $(messages sent)))
}

# stack MPI TRANSPORT: the job gets corrupt messages on the stock stack, and none in any way under pincache-run.
stack() {
    mpi_command "$1" "$2"
    corrupt_on_stock "${mpi[@]}" "$programs/job-$1" 2 2 "$unseen_way"
    job "${mpi[@]}" "${run[@]}" "$programs/job-$1" 2 2 all
    right_with_hits "$2"
    has 'monitor=wide' err
    has '^pincache: advice' err
    # Shared memory, files and stacks were cached too, and nearly every way put a new buffer at an old address.
    (($(total uncached) == 0 && $(grep -c '(0 new buffers' out) <= 3))
}

# sanitized COMPILER KIND TRANSPORT: a sanitizer's allocator unmaps by system calls of its own.
sanitized() {
    local program=("$programs/sanitized-$1-$2" 1 4 free)
    # MPICH does not free all that it allocates.
    export ASAN_OPTIONS=quarantine_size_mb=1:detect_leaks=0
    mpi_command conda-mpich "$3"
    corrupt_on_stock "${mpi[@]}" "${program[@]}"
    job "${mpi[@]}" "${run[@]}" "${program[@]}"
    right_with_hits "$3"
    lacks Sanitizer err
}

# outgrows_memlock MPI TRANSPORT: 30 MiB of buffers under a limit of 24. Without CAP_IPC_LOCK, it binds root too.
outgrows_memlock() {
    mpi_command "$1" "$2"
    job "${mpi[@]}" prlimit --memlock=$((24 << 20)) setpriv --bounding-set -ipc_lock \
        "${run[@]}" "$programs/job-$1" 1 60 many
    right_with_hits "$2"
    (($(total evictions) > 0))
}

netpipe() {
    mpi_command debian-openmpi "$1"
    job "${mpi[@]}" "${run[@]}" NPopenmpi -i -l 262144 -u 1048576 -n 5 -p 0
    has 'Integrity check passed' err
    lacks 'Integrity check failed' err
    served_by "$1"
    (($(total hits) > $(total misses)))
}

# pair PORT COMMAND...: a server, and once it listens, a client of it.
pair() {
    local port=$1
    shift
    timeout -k 5 400 "$@" >server.out 2>server.err &
    until [[ $(ss -Hltn "sport = $port") ]]; do
        kill -0 $!
        sleep 0.1
    done
    job "$@" 192.0.2.1
    wait $!
    cat server.err >>err
}

ucx_perftest() {
    pair 13337 "${run[@]}" ucx_perftest -t tag_bw -s 524288 -n 20 -w 2
    has '^Final: +20 ' out
    served_by ucx
    (($(total hits) >= 20))
}

# fi_pingpong registers one buffer once, so there is nothing to hit. We ask for libfabric's userfaultfd monitor, which
# pincache-run must overrule: it would lock our monitor out of the buffer, which would then count as uncached.
fi_pingpong() {
    FI_MR_CACHE_MONITOR=userfaultfd pair 47592 "${run[@]}" fi_pingpong -p "$FI_PROVIDER" -e rdm -S 1048576 -I 5 -c
    has '^1m +5 ' out
    served_by libfabric
    (($(total uncached) == 0))
}

# ib_write_bw also registers only once. It asks for remote rights, so it reaches a cache only under --remote.
perftest() {
    local options=(-d rxe0 -x 1 -s 65536 -n 20 -F)
    pair 18515 "${run[@]}" ib_write_bw "${options[@]}"
    has '^ 65536 +20 ' out
    (($(total misses) == 0))
    pair 18515 "${run[@]}" --remote ib_write_bw "${options[@]}"
    has '^ 65536 +20 ' out
    served_by verbs
}

if [[ $2 == debian ]]; then
    # Debian builds MPICH for UCX alone.
    run_cases 'stack debian-openmpi '{ucx,libfabric} 'stack debian-mpich ucx' \
        'outgrows_memlock debian-openmpi libfabric' 'netpipe ucx' ucx_perftest fi_pingpong perftest
else
    run_cases 'stack conda-'{openmpi,mpich}' '{ucx,libfabric} 'outgrows_memlock conda-mpich ucx' \
        'sanitized '{'gcc thread ucx','clang thread libfabric','gcc address libfabric','clang address ucx'}
fi
