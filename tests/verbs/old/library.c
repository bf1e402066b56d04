/* With the fake device, this makes a whole libibverbs.so.1 that has only the symbols of versions.map. */
#include <infiniband/verbs.h>

int ibv_dontfork_range(void *base, size_t size);
int ibv_dofork_range(void *base, size_t size);

const char *ibv_get_device_name(struct ibv_device *device)
{
    return device->name;
}

int ibv_dontfork_range(void *base, size_t size)
{
    (void)base;
    (void)size;
    return 0;
}

int ibv_dofork_range(void *base, size_t size)
{
    return ibv_dontfork_range(base, size);
}
