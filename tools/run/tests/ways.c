#include "ways.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

void give_up(const char *what)
{
    fprintf(stderr, "job: failed: %s (%m)\n", what);
    _exit(2);
}

/* Without MAP_FIXED the old address is a hint, as another thread may have taken it. */
static void map(struct buffer *buffer, int flags, int file)
{
    buffer->bytes = mmap(buffer->bytes, BUFFER_BYTES, PROT_READ | PROT_WRITE, flags, file, 0);
    MUST(buffer->bytes != MAP_FAILED);
}

static void make_anonymous(struct buffer *buffer)
{
    map(buffer, ANONYMOUS, -1);
}

static void by_munmap(struct buffer *buffer)
{
    MUST(munmap(buffer->bytes, BUFFER_BYTES) == 0);
    make_anonymous(buffer);
}

static void by_madvise(struct buffer *buffer)
{
    MUST(madvise(buffer->bytes, BUFFER_BYTES, MADV_DONTNEED) == 0);
}

/* Only the kernel monitor sees these two ways, and the guest's kernel supports that monitor only on x86-64. */
#ifdef __x86_64__
/* A system call that no hook can see, as inside libc, a sanitizer's allocator or Go's runtime. */
static long inline_call(long number, void *addr, size_t length, long third)
{
    __asm__ volatile("syscall" : "+a"(number) : "D"(addr), "S"(length), "d"(third) : "rcx", "r11", "memory");
    return number;
}

static void by_inline_munmap(struct buffer *buffer)
{
    MUST(inline_call(SYS_munmap, buffer->bytes, BUFFER_BYTES, 0) == 0);
    make_anonymous(buffer);
}

static void by_inline_madvise(struct buffer *buffer)
{
    MUST(inline_call(SYS_madvise, buffer->bytes, BUFFER_BYTES, MADV_DONTNEED) == 0);
}
#endif

static void by_mapping_over(struct buffer *buffer)
{
    map(buffer, ANONYMOUS | MAP_FIXED, -1);
}

static void by_moving_over(struct buffer *buffer)
{
    struct buffer other = {0};

    make_anonymous(&other);
    MUST(mremap(other.bytes, BUFFER_BYTES, BUFFER_BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, buffer->bytes) != MAP_FAILED);
}

/* The buffer is the second half of a mapping, which moves away whole: that fails if a cache has split it. */
static void make_half(struct buffer *buffer)
{
    char *const whole = mmap(buffer->bytes ? buffer->bytes - BUFFER_BYTES : NULL, (size_t)2 * BUFFER_BYTES,
                             PROT_READ | PROT_WRITE, ANONYMOUS, -1, 0);

    MUST(whole != MAP_FAILED);
    buffer->bytes = whole + BUFFER_BYTES;
}

static void by_moving_away(struct buffer *buffer)
{
    const size_t length = (size_t)2 * BUFFER_BYTES;
    void *const place = mmap(NULL, 2 * length, PROT_NONE, ANONYMOUS, -1, 0);

    MUST(mremap(buffer->bytes - BUFFER_BYTES, length, 2 * length, MREMAP_MAYMOVE | MREMAP_FIXED, place) == place);
    make_half(buffer);
    MUST(munmap(place, 2 * length) == 0);
}

static void make_block(struct buffer *buffer)
{
    buffer->bytes = malloc(BUFFER_BYTES);
    MUST(buffer->bytes);
}

static void by_free(struct buffer *buffer)
{
    free(buffer->bytes);
    make_block(buffer);
}

static void by_realloc(struct buffer *buffer)
{
    char *const small = realloc(buffer->bytes, 16);

    MUST(small);
    buffer->bytes = realloc(small, BUFFER_BYTES);
    MUST(buffer->bytes);
}

static void make_on_the_heap(struct buffer *buffer)
{
    buffer->bytes = sbrk(BUFFER_BYTES);
    MUST((intptr_t)buffer->bytes != -1);
}

/* If malloc has moved the break meanwhile, the old buffer has to stay. */
static void by_sbrk(struct buffer *buffer)
{
    if (sbrk(0) == buffer->bytes + BUFFER_BYTES)
        sbrk(-BUFFER_BYTES);
    make_on_the_heap(buffer);
}

static void make_shared(struct buffer *buffer)
{
    map(buffer, MAP_SHARED | MAP_ANONYMOUS, -1);
}

static void by_unmapping_shared(struct buffer *buffer)
{
    MUST(munmap(buffer->bytes, BUFFER_BYTES) == 0);
    make_shared(buffer);
}

static void by_syscall(struct buffer *buffer)
{
    MUST(syscall(SYS_munmap, buffer->bytes, (size_t)BUFFER_BYTES) == 0);
    make_shared(buffer);
}

static void by_removing(struct buffer *buffer)
{
    MUST(madvise(buffer->bytes, BUFFER_BYTES, MADV_REMOVE) == 0);
}

static void attach(struct buffer *buffer, int flags)
{
    const int id = shmget(IPC_PRIVATE, BUFFER_BYTES, 0600);
    char *const bytes = shmat(id, buffer->bytes, flags);

    buffer->bytes = (intptr_t)bytes != -1 ? bytes : shmat(id, NULL, 0);
    MUST((intptr_t)buffer->bytes != -1 && shmctl(id, IPC_RMID, NULL) == 0);
}

static void make_segment(struct buffer *buffer)
{
    attach(buffer, 0);
}

static void by_shmdt(struct buffer *buffer)
{
    MUST(shmdt(buffer->bytes) == 0);
    make_segment(buffer);
}

static void by_attaching_over(struct buffer *buffer)
{
    attach(buffer, SHM_REMAP);
}

static void map_file(struct buffer *buffer, int flags)
{
    buffer->file = memfd_create("buffer", 0);
    MUST(ftruncate(buffer->file, BUFFER_BYTES) == 0);
    map(buffer, flags, buffer->file);
}

static void make_file(struct buffer *buffer)
{
    map_file(buffer, MAP_SHARED);
}

static void make_private_file(struct buffer *buffer)
{
    map_file(buffer, MAP_PRIVATE);
}

static void by_ftruncate(struct buffer *buffer)
{
    MUST(ftruncate(buffer->file, 0) == 0 && ftruncate(buffer->file, BUFFER_BYTES) == 0);
}

static void by_truncate(struct buffer *buffer)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", buffer->file);
    MUST(truncate(path, 0) == 0 && truncate(path, BUFFER_BYTES) == 0);
}

static void by_punching(struct buffer *buffer)
{
    MUST(fallocate(buffer->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, BUFFER_BYTES) == 0);
}

static void make_in_a_library(struct buffer *buffer)
{
    buffer->library = dlopen(getenv("TEST_PLUGIN"), RTLD_NOW);
    MUST(buffer->library);
    buffer->bytes = dlsym(buffer->library, "plugin_data");
    MUST(buffer->bytes);
}

static void by_dlclose(struct buffer *buffer)
{
    MUST(dlclose(buffer->library) == 0);
    make_in_a_library(buffer);
}

const struct way ways[] = {
#ifdef __x86_64__
    {"inline-munmap", make_anonymous, by_inline_munmap, false},
    {"inline-madvise", make_anonymous, by_inline_madvise, false},
#endif
    {"munmap", make_anonymous, by_munmap, false},
    {"madvise", make_anonymous, by_madvise, false},
    {"mmap-over", make_anonymous, by_mapping_over, false},
    {"mremap-over", make_anonymous, by_moving_over, false},
    {"mremap-away", make_half, by_moving_away, false},
    {"free", make_block, by_free, false},
    {"realloc", make_block, by_realloc, false},
    {"sbrk", make_on_the_heap, by_sbrk, true},
    {"shared-munmap", make_shared, by_unmapping_shared, false},
    {"shared-syscall", make_shared, by_syscall, false},
    {"shared-remove", make_shared, by_removing, false},
    {"shmdt", make_segment, by_shmdt, false},
    {"shmat-over", make_segment, by_attaching_over, false},
    {"ftruncate", make_file, by_ftruncate, false},
    {"truncate", make_file, by_truncate, false},
    {"fallocate", make_file, by_punching, false},
    {"private-file", make_private_file, by_ftruncate, false},
    {"dlclose", make_in_a_library, by_dlclose, true},
    {"thread-exit", NULL, NULL, false},
};
const size_t way_count = sizeof(ways) / sizeof(ways[0]);
