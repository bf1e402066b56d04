# shellcheck shell=bash
# How to run an MPI job on Soft-RoCE, inside the guest. $programs is the directory that the jobs were built in.
# shellcheck disable=SC2154 # whoever reads this file sets it

export UCX_TLS=rc_verbs,ud_verbs UCX_NET_DEVICES=rxe0:1 UCX_IB_GID_INDEX=1
# UCX 1.13 would drop Soft-RoCE's datagrams.
export UCX_UD_VERBS_ETH_DGID_CHECK=n
export FI_PROVIDER='verbs;ofi_rxm' FI_UNIVERSE_SIZE=4
# Under emulation it takes seconds to fill long queues, and to look for hardware that is not there.
export FI_OFI_RXM_RX_SIZE=64 FI_OFI_RXM_TX_SIZE=64 FI_OFI_RXM_MSG_RX_SIZE=32 FI_OFI_RXM_MSG_TX_SIZE=32
export FI_OFI_RXM_BUFFER_SIZE=1024
export UCX_RC_VERBS_RX_QUEUE_LEN=256 UCX_UD_VERBS_RX_QUEUE_LEN=256 UCX_MODULES=ib
export UCX_{RC,UD}_VERBS_{TX,RX}_BUFS_GROW=256
export HWLOC_PLUGINS_PATH=/nonexistent HWLOC_COMPONENTS=-linuxio,-x86
# The two ranks share a machine, and must use the device all the same.
export MPIR_CVAR_NOLOCAL=1 OMPI_MCA_btl=self OMPI_MCA_osc=^ucx
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_mpi_yield_when_idle=1
export TEST_PLUGIN=$programs/plugin.so

# A way of ways.c that no stock stack sees.
# shellcheck disable=SC2034 # for the caller
case $(uname -m) in
x86_64) unseen_way=inline-munmap unseen_means="by a direct system call, as ThreadSanitizer's free() does" ;;
*) unseen_way=ftruncate unseen_means='by truncating the shared-memory file behind the buffer' ;;
esac

# mpi_command debian|conda-openmpi|mpich ucx|libfabric: set $mpi to the words that start two ranks.
# shellcheck disable=SC2034 # for the caller
mpi_command() {
    case $1 in
    debian-openmpi) mpi=(mpirun.openmpi) ;;
    debian-mpich) mpi=(mpiexec.mpich) ;;
    conda-openmpi) mpi=("$(readlink "$programs/$1.prefix")/bin/mpirun") ;;
    conda-mpich) mpi=("$(readlink "$programs/$1.prefix")/bin/mpiexec") ;;
    esac
    case $1-$2 in
    *-mpich-ucx) mpi+=(-genv MPIR_CVAR_CH4_NETMOD ucx) ;;
    *-mpich-libfabric) mpi+=(-genv MPIR_CVAR_CH4_NETMOD ofi) ;;
    *-openmpi-ucx) mpi+=(--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca mtl ^ofi) ;;
    *-openmpi-libfabric) mpi+=(--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include "$FI_PROVIDER") ;;
    esac
    # Here MPICH 5 over UCX can hang in MPI_Finalize, with pincache or without. So its jobs close no cache.
    [[ $1-$2 != conda-mpich-ucx ]] || mpi+=(-disable-auto-cleanup -genv TEST_NO_FINALIZE 1)
    [[ $1 != *-openmpi ]] || mpi+=(--oversubscribe --bind-to none)
    mpi+=(-n 2)
}
