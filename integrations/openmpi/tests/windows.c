/* A job for two ranks whose windows start at address 0, which no cache holds but a transport may accept. */
#include <stdio.h>

#include <mpi.h>

int main(int argc, char **argv)
{
    static int target;
    MPI_Aint own, peers;
    MPI_Win window;
    int rank;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Get_address(&target, &own);
    MPI_Sendrecv(&own, 1, MPI_AINT, 1 - rank, 0, &peers, 1, MPI_AINT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    MPI_Win_create(MPI_BOTTOM, 0, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_free(&window);

    /* arm64's addresses have 48 bits. */
    const int value = 100 + rank, bits = own >> 47 || peers >> 47 ? 48 : 47;
    MPI_Win_create(MPI_BOTTOM, (MPI_Aint)1 << bits, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&value, 1, MPI_INT, 1 - rank, peers, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);

    if (target != 101 - rank)
        MPI_Abort(MPI_COMM_WORLD, 1);
    if (rank == 0)
        puts("every window worked");
    MPI_Finalize();
    return 0;
}
