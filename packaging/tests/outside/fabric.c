/* A user's program on the libfabric backend, which must bring libfabric with it. */
#include <errno.h>
#include <pincache/fabric.h>
#include <rdma/fabric.h>

int main(void)
{
    struct pincache *cache;

    return !(fi_version() && pincache_fabric_open(NULL, NULL, &cache) == -EINVAL && !pincache_fabric_mr(NULL));
}
