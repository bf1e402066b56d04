// A C++ program that knows nothing of the hooks, which are preloaded into it beside an allocator or a sanitizer.
//
// Usage: program hooks|wide|host
//
// It replaces its buffers in many ways, and has io_uring fill each through a cache with that monitor. Every
// transfer must land, and every second one must hit. "host" is the control: nobody invalidates, so some transfers must
// be lost.
#include <dlfcn.h>
#include <liburing.h>
#include <malloc.h>
#include <pincache/uring.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <new>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(1)))

extern "C" {
int mallctl(const char *name, void *old, size_t *old_size, void *value, size_t size) __attribute__((weak));
void MallocExtension_ReleaseFreeMemory() __attribute__((weak));
void mi_collect(bool force) __attribute__((weak));
void purge_sanitizer() __asm__("__sanitizer_purge_allocator") __attribute__((weak));
}

namespace
{

constexpr size_t SIZE = 512 << 10;
constexpr std::align_val_t ALIGNMENT{4096};

io_uring ring;
pincache *cache;
int source;
unsigned transfers, lost;

void transfer(void *buffer)
{
    static char expected[SIZE];
    pincache_lease *lease;
    io_uring_cqe *completion;

    memset(expected, 'a' + static_cast<int>(++transfers % 26), SIZE);
    memset(buffer, '-', SIZE);
    CHECK(pwrite(source, expected, SIZE, 0) == SIZE);
    CHECK(pincache_acquire(cache, buffer, SIZE, PINCACHE_LOCAL_WRITE, &lease) == 0);
    io_uring_prep_read_fixed(io_uring_get_sqe(&ring), source, buffer, SIZE, 0,
                             pincache_uring_index(pincache_lease_region(lease)));
    CHECK(io_uring_submit(&ring) == 1 && io_uring_wait_cqe(&ring, &completion) == 0 && completion->res == SIZE);
    io_uring_cqe_seen(&ring, completion);
    pincache_release(lease);
    lost += memcmp(buffer, expected, SIZE) != 0;
}

void *used(void *buffer)
{
    CHECK(buffer && buffer != MAP_FAILED);
    transfer(buffer);
    transfer(buffer);
    return buffer;
}

void give_memory_back()
{
    if (mallctl)
        mallctl("arena.4096.purge", nullptr, nullptr, nullptr, 0);
    else if (MallocExtension_ReleaseFreeMemory)
        MallocExtension_ReleaseFreeMemory();
    else if (mi_collect)
        mi_collect(true);
    else if (purge_sanitizer)
        purge_sanitizer();
    else
        malloc_trim(0);
}

void *use_the_stack(void *)
{
    char buffer[SIZE];

    used(buffer);
    return nullptr;
}

void (*const ways[])() = {
    [] { free(used(malloc(SIZE))); },
    [] { free(used(calloc(SIZE, 1))); },
    [] { free(used(aligned_alloc(4096, SIZE))); },
    [] { free(used(realloc(used(malloc(SIZE)), 8 * SIZE))); },
    [] { operator delete(used(operator new(SIZE))); },
    [] { operator delete(used(operator new(SIZE)), SIZE); },
    [] { operator delete[](used(operator new[](SIZE))); },
    [] { operator delete[](used(operator new[](SIZE)), SIZE); },
    [] { operator delete(used(operator new(SIZE, ALIGNMENT)), ALIGNMENT); },
    [] { operator delete(used(operator new(SIZE, ALIGNMENT)), SIZE, ALIGNMENT); },
    [] { operator delete[](used(operator new[](SIZE, ALIGNMENT)), SIZE, ALIGNMENT); },
    [] { operator delete(used(operator new(SIZE, std::nothrow)), std::nothrow); },
    [] { munmap(used(mmap(nullptr, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)), SIZE); },
    [] {
        pthread_t thread;

        CHECK(pthread_create(&thread, nullptr, use_the_stack, nullptr) == 0 && pthread_join(thread, nullptr) == 0);
    },
};

} // namespace

int main(int argc, char **argv)
{
    pincache_config config = {};
    pincache_stats stats = {};
    const int error = io_uring_queue_init(4, &ring, 0);

    CHECK(argc == 2);
    if (error)
        return printf("io_uring does not work here: %s\n", strerror(-error)), 0;
    source = memfd_create("source", 0);
    config.struct_size = sizeof(config);
    config.monitor = strcmp(argv[1], "hooks") == 0  ? PINCACHE_MONITOR_HOOKS
                     : strcmp(argv[1], "wide") == 0 ? PINCACHE_MONITOR_WIDE
                                                    : PINCACHE_MONITOR_HOST;
    CHECK(pincache_uring_open(&ring, &config, &cache) == 0);
    for (const auto way : ways) {
        for (int round = 0; round < 3; round++) {
            way();
            give_memory_back();
        }
    }
    // The dynamic linker allocates for a library that stays loaded, which LeakSanitizer must not take for a leak.
    CHECK(dlopen("libresolv.so.2", RTLD_NOW | RTLD_GLOBAL));

    stats.struct_size = sizeof(stats);
    CHECK(pincache_get_stats(cache, &stats) == 0 && pincache_close(cache) == 0);
    io_uring_queue_exit(&ring);
    printf("%u transfers, %u hits, %u lost\n", transfers, static_cast<unsigned>(stats.hits), lost);
    CHECK(config.monitor == PINCACHE_MONITOR_HOST ? lost > 0 : lost == 0 && stats.hits >= transfers / 2);
    return 0;
}
