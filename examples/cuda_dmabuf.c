/*
 * GPU memory through the cache. acquire_gpu() and export_allocation() are what a runtime needs; the rest tries them.
 *
 * The RDMA device twice writes a part of a GPU buffer to host memory. The buffer is then freed without telling the
 * cache, and a new one is allocated, most likely at the same address. Writes from it must deliver the new bytes.
 *
 * Exit status: 0, 1 on a failure, or 3 if there is no GPU or no RDMA device.
 */
#include <cuda.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <pincache/verbs.h>

#include "../tools/copy/loopback.h"

enum { BUFFER = 4 << 20, MESSAGE = 4096 };

/* Runs on a miss only. CUDA exports whole host pages, and a small allocation need not start on one. */
static int export_allocation(void *context, uint64_t *offset)
{
    const struct pincache_dmabuf *const allocation = context;
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), slack = (uintptr_t)allocation->base % page;
    const size_t length = (slack + allocation->length + page - 1) / page * page;
    int fd;
    const CUresult result = cuMemGetHandleForAddressRange(&fd, (uintptr_t)allocation->base - slack, length,
                                                          CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);

    *offset = slack;
    return result == CUDA_SUCCESS ? fd : result == CUDA_ERROR_NOT_SUPPORTED ? -EOPNOTSUPP : -EIO;
}

/* Lease the whole allocation that holds @pointer. CUDA never gives a buffer id twice, so that is the tag. */
static int acquire_gpu(struct pincache *cache, CUdeviceptr pointer, unsigned flags, struct pincache_verbs_keys *keys)
{
    struct pincache_dmabuf allocation = {
        .struct_size = sizeof(allocation), .export_fd = export_allocation, .context = &allocation};
    unsigned long long id;
    CUdeviceptr base;

    if (cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, pointer) != CUDA_SUCCESS ||
        cuMemGetAddressRange(&base, &allocation.length, pointer) != CUDA_SUCCESS)
        return -EFAULT;
    allocation.tag = id + 1; /* a tag must not be 0 */
    allocation.base = (void *)(uintptr_t)base;
    return pincache_verbs_acquire_dmabuf(cache, &allocation, flags, keys);
}

/* @error is 0 or a positive errno. */
static void must(int error, const char *what)
{
    if (!error)
        return;
    fprintf(stderr, "cuda_dmabuf: cannot %s: %s\n", what, strerror(error));
    exit(1);
}

static void cuda_must(CUresult result, const char *what)
{
    const char *text;

    if (result == CUDA_SUCCESS)
        return;
    fprintf(stderr, "cuda_dmabuf: cannot %s: %s\n", what, cuGetErrorString(result, &text) ? "unknown error" : text);
    exit(1);
}

/* Have the device copy a message at @source to the host, and check that its bytes are @contents. */
static void fetch(struct pincache *cache, const struct loopback *loopback, CUdeviceptr source, char contents)
{
    static char inbox[MESSAGE];
    struct pincache_verbs_keys from, to;

    memset(inbox, 0, MESSAGE);
    must(-acquire_gpu(cache, source, 0, &from), "register GPU memory");
    must(-pincache_verbs_acquire(cache, inbox, MESSAGE, PINCACHE_REMOTE_WRITE | PINCACHE_STABLE, &to),
         "register the inbox");
    const enum ibv_wc_status status = loopback_write(loopback, (struct keyed){(void *)(uintptr_t)source, from.lkey},
                                                     (struct keyed){inbox, to.rkey}, MESSAGE);
    pincache_release(from.lease);
    pincache_release(to.lease);
    must(status == IBV_WC_SUCCESS ? 0 : EIO, "complete a write");
    must(inbox[0] != contents || memcmp(inbox, inbox + 1, MESSAGE - 1) != 0 ? EBADMSG : 0, "get the right bytes");
}

static void use_a_new_buffer(struct pincache *cache, const struct loopback *loopback, char contents)
{
    CUdeviceptr buffer;

    cuda_must(cuMemAlloc(&buffer, BUFFER), "allocate GPU memory");
    cuda_must(cuMemsetD8(buffer, (unsigned char)contents, BUFFER), "fill GPU memory");
    /* The RDMA device knows nothing of CUDA's streams. */
    cuda_must(cuCtxSynchronize(), "wait for the GPU");
    fetch(cache, loopback, buffer + 100, contents);
    fetch(cache, loopback, buffer + BUFFER - MESSAGE, contents);
    cuda_must(cuMemFree(buffer), "free GPU memory");
}

int main(void)
{
    /* A region keeps its memory from being reused, even after cuMemFree(), so set a limit. */
    const struct pincache_config config = {.struct_size = sizeof(config), .max_device_bytes = (size_t)16 * BUFFER};
    struct pincache_stats stats = {.struct_size = sizeof(stats)};
    struct loopback loopback;
    struct pincache *cache;
    struct device device;
    CUcontext context;
    CUdevice gpu;

    if (cuInit(0) != CUDA_SUCCESS || cuDeviceGet(&gpu, 0) != CUDA_SUCCESS || device_open(&device)) {
        fputs("cuda_dmabuf: this needs a GPU, and an RDMA device whose driver takes a dmabuf\n", stderr);
        return 3;
    }
    cuda_must(cuDevicePrimaryCtxRetain(&context, gpu), "get a CUDA context");
    cuda_must(cuCtxSetCurrent(context), "use the CUDA context");
    must(loopback_open(&loopback, &device), "make a queue pair");
    must(-pincache_verbs_open(device.pd, 0, &config, &cache), "open the cache");

    use_a_new_buffer(cache, &loopback, 'a');
    use_a_new_buffer(cache, &loopback, 'b');

    pincache_get_stats(cache, &stats);
    printf("4 writes checked: %llu hits, %llu registrations\n", (unsigned long long)stats.hits,
           (unsigned long long)stats.pins);
    loopback_close(&loopback);
    must(-pincache_close(cache), "close the cache");
    device_close(&device);
    cuDevicePrimaryCtxRelease(gpu);
    return 0;
}
