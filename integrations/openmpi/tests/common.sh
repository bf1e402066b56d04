#!/bin/bash
# What host.sh and guest.sh share. They take the build directory, and run from the top of the source tree.
set -uo pipefail
source tools/run/tests/cases.sh

build=$(realpath "$1")
if [[ $build == */thread || $build == */address ]]; then
    echo "$0: Open MPI's own programs cannot load a component that has a sanitizer; leave out SANITIZE" >&2
    exit 2
fi

# The jobs run from a copy, because an ordinary user may be unable to read the build directory.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
cp -a "$build"/{pincache-mpirun,openmpi,libpincache.so*} "$build"/integrations/openmpi/{threads,windows,no_invalidation.so} \
    "$work"

# No job leaves the loopback interface.
unset "${!PINCACHE_@}" LD_LIBRARY_PATH
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1
export OMPI_MCA_btl=self FI_SOCKETS_IFACE=lo
version=$(head -n 1 "$build/integrations/openmpi/version")
[[ $version == 5.* ]] || export OMPI_MCA_oob_tcp_if_include=lo
# shellcheck disable=SC2034 # host.sh and guest.sh use it
ofi=(--mca btl 'self,ofi' --mca btl_ofi_mode 2 --mca btl_ofi_progress_mode manual --mca osc rdma)

launcher=("$work/pincache-mpirun")
job() {
    timeout 200 "${launcher[@]}" --oversubscribe --bind-to none "$@" >out 2>err
}

# fails MESSAGE COMMAND...: the command fails, other than by a timeout, and MESSAGE is in its stderr.
fails() {
    local message=$1 status=0
    shift
    "$@" || status=$?
    ((status != 0 && status != 124))
    grep -q "$message" err
}

# both_ranks_count NAME: the statistic NAME is above 0 in both ranks.
both_ranks_count() {
    grep -Eq "^pincache:.* $1=[1-9].*rank 0," err
    grep -Eq "^pincache:.* $1=[1-9].*rank 1," err
}

# Widening a region's rights counts a hit as well as a miss, so only the excess is sure to be reuse.
both_ranks_hit_more_than_they_miss() {
    [[ $(awk -F '[ =]' '$2 == "hits" && $3 > $5 && /rank [01],/' err | wc -l) == 2 ]]
}

# moves OPTION... -- WAY...: the threaded job passes, with hits.
moves() {
    local options=()
    while [[ $1 != -- ]]; do
        options+=("$1")
        shift
    done
    shift
    PINCACHE_STATS=1 job "${options[@]}" "$work/threads" "$@"
    [[ $(grep -c 'every byte was right' out) == "$#" ]]
    both_ranks_count hits
}
