#!/bin/bash
# Usage: softroce-run demo.sh BUILD-DIRECTORY
#
# One MPI job, run twice: on stock Open MPI and UCX, and then under pincache-run.
set -euo pipefail

programs=$(realpath "$1")/run
source tools/run/tests/stacks.sh
mpi_command debian-openmpi ucx
program=("$programs/job-debian-openmpi" 1 4 "$unseen_way")
log=$(mktemp)

die() { cat "$log"; echo "demo-mpi: $*" >&2; exit 1; }

# show [WORD...]: run the job behind these words, and set $corrupt and $sent.
show() {
    echo "    \$ mpirun -n 2 ${*:+$* }./job"
    timeout 300 "${mpi[@]}" "$@" "${program[@]}" &>"$log" || die 'the job failed'
    read -r _ corrupt _ sent _ < <(grep 'messages were corrupt' "$log") || die 'the job gave no result'
    printf '    %s of %s messages were corrupt\n\n' "$corrupt" "$sent"
}

cat <<TEXT

The job is a correct MPI program. One rank sends 512 KiB messages over RDMA, and
the other checks every byte. After every second message, each gives its buffer
back to the kernel, and gets new memory at the same address.
It does so $unseen_means.

1. On stock Open MPI and UCX:

TEXT
show
((corrupt > 0)) || die 'the stock stack got it right here, so there is nothing to show'
cat <<'TEXT'
   UCX caches registrations by address, and did not see the memory go. So the
   device went on using the old pages, and nothing reported an error.

2. The same binary, on pincache:

TEXT
PATH=$(realpath "$1"):$PATH show pincache-run --stats
((corrupt == 0)) || die 'messages were corrupt under pincache-run'
read -r hits invalidations < <(awk -F '[ =]' '$2 == "hits" { for (i = 2; i < NF; i++) sum[$i] += $(i + 1) }
    END { print sum["hits"] + 0, sum["invalidations"] + 0 }' "$log")
((hits > 0)) || die 'the cache had no hits'
cat <<TEXT
   pincache dropped $invalidations registrations whose memory had gone, and reused $hits that
   were still good.

To run your own job so: mpirun -n 2 $1/pincache-run ./program
docs/pincache-run.md has the rest.
TEXT
