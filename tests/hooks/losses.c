#include "losses.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <threads.h>

#include "raw.h"

#define SIZE LOSS_SIZE
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

enum variant {
    BY_NAME,
    BY_OTHER_NAME, /* mmap64 for mmap and so on, or brk for sbrk */
    BY_SYSCALL,
    BY_RETURN,
    BY_PTHREAD_EXIT,
    BY_CANCELLATION,
    IN_A_DESTRUCTOR,
    AS_A_C11_THREAD,
};

bool is_in(struct pincache *cache, const void *addr, size_t length)
{
    struct pincache_lease *lease;

    if (pincache_lookup(cache, addr, length, 0, &lease))
        return false;
    pincache_release(lease);
    return true;
}

void fill_and_hit(const struct trial *trial, char *buffer)
{
    CHECK(buffer && buffer != MAP_FAILED);
    memset(buffer, '-', SIZE);
    trial->fill(trial->cache, buffer, SIZE, 'a');
    CHECK(is_filled(buffer, SIZE, 'a'));

    const uint64_t hits = stats_of(trial->cache).hits;
    trial->fill(trial->cache, buffer, SIZE, 'b');
    CHECK(is_filled(buffer, SIZE, 'b') && stats_of(trial->cache).hits > hits);
}

static void prepare(const struct trial *trial, char *buffer, long system_call)
{
    fill_and_hit(trial, buffer);
    if (trial->before_loss)
        trial->before_loss(buffer, system_call);
}

static void check_gone(const struct trial *trial, uintptr_t buffer)
{
    const bool stale_hit = is_in(trial->cache, (const void *)buffer, SIZE);

    CHECK(!stale_hit);
}

static void check_replaced(const struct trial *trial, char *buffer)
{
    check_gone(trial, (uintptr_t)buffer);
    fill_and_hit(trial, buffer);
}

/* The wrapper of mmap would invalidate the range itself, and hide a fault of the call under test. */
static void map_unseen(char *at, size_t size)
{
    CHECK(raw_mmap(at, size, MAP_FIXED_NOREPLACE) == at);
}

static char *new_buffer(void)
{
    return map_pages(SIZE / PAGE);
}

static void end(const struct trial *trial, char *buffer)
{
    check_replaced(trial, buffer);
    unmap_pages(buffer, SIZE / PAGE);
}

static void unmap(const struct trial *trial, int variant)
{
    char *const buffer = new_buffer(), *const last_page = buffer + SIZE - PAGE;

    prepare(trial, buffer, SYS_munmap);
    CHECK((variant == BY_NAME ? munmap(last_page, 1) : syscall(SYS_munmap, last_page, 1L)) == 0);
    map_unseen(last_page, PAGE);
    end(trial, buffer);
}

static void map_over(const struct trial *trial, int variant)
{
    char *const buffer = new_buffer();

    prepare(trial, buffer, SYS_mmap);
    if (variant == BY_SYSCALL)
        CHECK(syscall(SYS_mmap, buffer, PAGE, (long)READ_WRITE, (long)(ANONYMOUS | MAP_FIXED), -1L, 0L) != -1);
    else
        CHECK((variant == BY_NAME ? mmap : mmap64)(buffer, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == buffer);
    end(trial, buffer);
}

static char *remap(int variant, char *from, size_t old_size, size_t size, int flags, char *to)
{
    char *const result = variant == BY_NAME ? mremap(from, old_size, size, flags, to)
                                            : (char *)syscall(SYS_mremap, from, old_size, size, (long)flags, to);

    CHECK(result != MAP_FAILED);
    return result;
}

static void remap_away(const struct trial *trial, int variant)
{
    char *const buffer = new_buffer();

    prepare(trial, buffer, SYS_mremap);
    /* The guard page after it keeps it from growing in place. */
    char *const moved = remap(variant, buffer, SIZE, 2 * SIZE, MREMAP_MAYMOVE, NULL);
    map_unseen(buffer, SIZE);
    end(trial, buffer);
    CHECK(munmap(moved, 2 * SIZE) == 0);
}

static void remap_smaller(const struct trial *trial, int variant)
{
    char *const buffer = new_buffer();

    prepare(trial, buffer, SYS_mremap);
    remap(variant, buffer, SIZE, SIZE - PAGE, 0, NULL);
    map_unseen(buffer + SIZE - PAGE, PAGE);
    end(trial, buffer);
}

static void remap_onto(const struct trial *trial, int variant)
{
    char *const buffer = new_buffer(), *const other = map_pages(1);

    prepare(trial, buffer, SYS_mremap);
    remap(variant, other, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, buffer + PAGE);
    end(trial, buffer);
}

static void discard(const struct trial *trial, int variant)
{
    char *const buffer = new_buffer();

    prepare(trial, buffer, SYS_madvise);
    CHECK((variant == BY_NAME ? madvise(buffer, SIZE, MADV_DONTNEED)
                              : syscall(SYS_madvise, buffer, SIZE, (long)MADV_FREE)) == 0);
    end(trial, buffer);
}

static void set_break(int variant, char *to)
{
    char *const from = sbrk(0);

    if (variant == BY_NAME)
        CHECK(sbrk(to - from) == from);
    else if (variant == BY_OTHER_NAME)
        CHECK(brk(to) == 0);
    else
        CHECK((char *)syscall(SYS_brk, to) == to);
}

static void shrink_the_heap(const struct trial *trial, int variant)
{
    /* Leave a free block inside the heap, so that malloc does not move the break during the trial. */
    void *volatile const room = malloc(100000), *volatile const fence = malloc(100000);
    free(room);

    char *const before = sbrk(0), *const buffer = before + -(uintptr_t)before % PAGE;
    set_break(variant, buffer + SIZE);
    prepare(trial, buffer, SYS_brk);
    set_break(variant, buffer + SIZE - PAGE);
    check_gone(trial, (uintptr_t)buffer);
    set_break(variant, buffer + SIZE);
    check_replaced(trial, buffer);
    set_break(variant, before);
    free(fence);
}

static char *attach_segment(int variant, char *at, int flags)
{
    const int id = shmget(IPC_PRIVATE, SIZE, 0600);
    char *const segment =
        variant == BY_NAME ? shmat(id, at, flags) : (char *)syscall(SYS_shmat, (long)id, at, (long)flags);

    CHECK(id >= 0 && shmctl(id, IPC_RMID, NULL) == 0 && segment != MAP_FAILED);
    return segment;
}

static void detach(const struct trial *trial, int variant)
{
    char *const buffer = new_buffer();

    attach_segment(variant, buffer, SHM_REMAP);
    prepare(trial, buffer, SYS_shmdt);
    CHECK((variant == BY_NAME ? shmdt(buffer) : syscall(SYS_shmdt, buffer)) == 0);
    map_unseen(buffer, SIZE);
    end(trial, buffer);
}

static void attach_over(const struct trial *trial, int variant)
{
    char *const buffer = new_buffer();

    prepare(trial, buffer, SYS_shmat);
    attach_segment(variant, buffer, SHM_REMAP);
    end(trial, buffer);
}

/* A file that is mapped twice, at `first` and at `buffer`. */
struct file {
    int fd;
    char path[32];
    char *first, *buffer;
};

static struct file prepare_file(const struct trial *trial, long system_call)
{
    struct file file = {.fd = memfd_create("buffer", 0)};

    CHECK(file.fd >= 0 && ftruncate(file.fd, SIZE) == 0);
    snprintf(file.path, sizeof(file.path), "/proc/self/fd/%d", file.fd);
    file.first = mmap(NULL, SIZE, READ_WRITE, MAP_SHARED, file.fd, 0);
    file.buffer = mmap(NULL, SIZE, READ_WRITE, MAP_SHARED, file.fd, 0);
    CHECK(file.first != MAP_FAILED);
    prepare(trial, file.buffer, system_call);
    return file;
}

static void end_file(const struct trial *trial, const struct file *file)
{
    CHECK(libc_syscall(SYS_ftruncate, (long)file->fd, SIZE) == 0);
    check_replaced(trial, file->buffer);
    CHECK(munmap(file->first, SIZE) == 0 && munmap(file->buffer, SIZE) == 0 && close(file->fd) == 0);
}

static void cut_by_path(const struct trial *trial, int variant)
{
    const struct file file = prepare_file(trial, SYS_truncate);

    CHECK((variant == BY_SYSCALL ? syscall(SYS_truncate, file.path, 0L)
                                 : (variant == BY_NAME ? truncate : truncate64)(file.path, 0)) == 0);
    end_file(trial, &file);
}

static void cut_by_descriptor(const struct trial *trial, int variant)
{
    const struct file file = prepare_file(trial, SYS_ftruncate);
    const off_t size = (off_t)(SIZE - PAGE);

    CHECK((variant == BY_SYSCALL ? syscall(SYS_ftruncate, (long)file.fd, size)
                                 : (variant == BY_NAME ? ftruncate : ftruncate64)(file.fd, size)) == 0);
    end_file(trial, &file);
}

static void punch(const struct trial *trial, int variant)
{
    const struct file file = prepare_file(trial, SYS_fallocate);
    const int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    const off_t page = (off_t)PAGE;

    CHECK((variant == BY_SYSCALL ? syscall(SYS_fallocate, (long)file.fd, (long)mode, page, page)
                                 : (variant == BY_NAME ? fallocate : fallocate64)(file.fd, mode, page, page)) == 0);
    end_file(trial, &file);
}

static void remove_elsewhere(const struct trial *trial, int variant)
{
    const struct file file = prepare_file(trial, SYS_madvise);

    CHECK((variant == BY_NAME ? madvise(file.first, PAGE, MADV_REMOVE)
                              : syscall(SYS_madvise, file.first, PAGE, (long)MADV_REMOVE)) == 0);
    end_file(trial, &file);
}

/* glibc gives a block of this size a mapping of its own. The buffer is in the middle of the block. */
#define BLOCK_SIZE (33 * MIB)

static void free_block(const struct trial *trial, int variant)
{
    char *block = malloc(BLOCK_SIZE);
    const uintptr_t buffer = (uintptr_t)block + BLOCK_SIZE / 2;

    prepare(trial, (char *)buffer, variant ? SYS_mremap : SYS_munmap);
    if (variant)
        block = realloc(block, PAGE);
    else
        free(block);
    /* Under WIDE the kernel watches the block, and its region is good while a sanitizer keeps the pages. */
    if (!SANITIZED || stats_of(trial->cache).monitor == PINCACHE_MONITOR_HOOKS)
        check_gone(trial, buffer);
    block = realloc(variant ? block : NULL, BLOCK_SIZE);
    fill_and_hit(trial, block + BLOCK_SIZE / 2);
    free(block);
}

struct stack_user {
    const struct trial *trial;
    int variant;
    pthread_key_t key;
    unsigned rounds;
    counter buffer;
};

__attribute__((noinline)) static void use_the_stack(struct stack_user *user)
{
    char buffer[MAX_LOSS_SIZE];

    fill_and_hit(user->trial, buffer);
    set(&user->buffer, (uintptr_t)buffer);
}

/* A destructor that uses the stack in the second round, after the hooks' own destructor has run once. */
static void use_the_stack_late(void *argument)
{
    struct stack_user *const user = argument;

    if (user->rounds++ == 0)
        CHECK(pthread_setspecific(user->key, user) == 0);
    else
        use_the_stack(user);
}

static int run_stack_user(void *argument)
{
    struct stack_user *const user = argument;

    if (user->variant == IN_A_DESTRUCTOR)
        CHECK(pthread_setspecific(user->key, user) == 0);
    else
        use_the_stack(user);
    if (user->variant == BY_PTHREAD_EXIT)
        pthread_exit(NULL);
    /* Not in a blocking call: TSan ignores the atomic accesses of a thread that was cancelled in one. */
    for (; user->variant == BY_CANCELLATION; sched_yield())
        pthread_testcancel();
    return 0;
}

static void *run_stack_user_as_pthread(void *argument)
{
    run_stack_user(argument);
    return NULL;
}

/* glibc discards most of a stack when its thread exits, and gives it to the next thread. */
static void exit_thread(const struct trial *trial, int variant)
{
    /* Neither sanitizer intercepts thrd_create, so its threads crash. */
    if (SANITIZED && variant == AS_A_C11_THREAD)
        return;
    for (int threads = 0; threads < 2; threads++) {
        struct stack_user user = {.trial = trial, .variant = variant};
        thrd_t c11_thread;

        CHECK(pthread_key_create(&user.key, use_the_stack_late) == 0);
        if (variant == AS_A_C11_THREAD) {
            CHECK(thrd_create(&c11_thread, run_stack_user, &user) == thrd_success);
            CHECK(thrd_join(c11_thread, NULL) == thrd_success);
        } else {
            const pthread_t thread = spawn(run_stack_user_as_pthread, &user);

            WAIT_UNTIL(get(&user.buffer));
            if (variant == BY_CANCELLATION)
                CHECK(pthread_cancel(thread) == 0);
            join(thread);
        }
        check_gone(trial, get(&user.buffer));
        CHECK(pthread_key_delete(user.key) == 0);
    }
}

/* If @variant is set, the buffer is in a dependency of the plugin, which is unloaded along with it. */
static void close_library(const struct trial *trial, int variant)
{
    char path[4096];
    const ssize_t length = readlink("/proc/self/exe", path, sizeof(path) / 2);

    CHECK(length > 0);
    char *const name = memrchr(path, '/', (size_t)length);
    snprintf(name, sizeof(path) / 2, "/libhooks-plugin.so");
    for (int loads = 0; loads < 2; loads++) {
        void *const library = dlopen(path, RTLD_NOW);

        CHECK(library);
        /* The first page of .bss is part of a mapping of the file, which io_uring refuses before Linux 6.5. */
        char *const buffer = (char *)dlsym(library, variant ? "dependency_buffer" : "plugin_buffer") + SIZE;
        prepare(trial, buffer, SYS_munmap);
        CHECK(dlclose(library) == 0);
        check_gone(trial, (uintptr_t)buffer);
    }
}

const struct loss losses[] = {
    {"munmap", unmap, BY_NAME},
    {"SYS_munmap", unmap, BY_SYSCALL},
    {"mmap", map_over, BY_NAME},
    {"mmap64", map_over, BY_OTHER_NAME},
    {"SYS_mmap", map_over, BY_SYSCALL},
    {"mremap, away", remap_away, BY_NAME},
    {"SYS_mremap, away", remap_away, BY_SYSCALL},
    {"mremap, smaller", remap_smaller, BY_NAME},
    {"SYS_mremap, smaller", remap_smaller, BY_SYSCALL},
    {"mremap, onto", remap_onto, BY_NAME},
    {"SYS_mremap, onto", remap_onto, BY_SYSCALL},
    {"MADV_DONTNEED", discard, BY_NAME},
    {"SYS_madvise, MADV_FREE", discard, BY_SYSCALL},
    {"sbrk", shrink_the_heap, BY_NAME},
    {"brk", shrink_the_heap, BY_OTHER_NAME},
    {"SYS_brk", shrink_the_heap, BY_SYSCALL},
    {"shmdt", detach, BY_NAME},
    {"SYS_shmdt", detach, BY_SYSCALL},
    {"shmat", attach_over, BY_NAME},
    {"SYS_shmat", attach_over, BY_SYSCALL},
    {"truncate", cut_by_path, BY_NAME},
    {"truncate64", cut_by_path, BY_OTHER_NAME},
    {"SYS_truncate", cut_by_path, BY_SYSCALL},
    {"ftruncate", cut_by_descriptor, BY_NAME},
    {"ftruncate64", cut_by_descriptor, BY_OTHER_NAME},
    {"SYS_ftruncate", cut_by_descriptor, BY_SYSCALL},
    {"fallocate", punch, BY_NAME},
    {"fallocate64", punch, BY_OTHER_NAME},
    {"SYS_fallocate", punch, BY_SYSCALL},
    {"MADV_REMOVE", remove_elsewhere, BY_NAME},
    {"SYS_madvise, MADV_REMOVE", remove_elsewhere, BY_SYSCALL},
    {"free", free_block, false},
    {"realloc", free_block, true},
    {"a thread's return", exit_thread, BY_RETURN},
    {"pthread_exit", exit_thread, BY_PTHREAD_EXIT},
    {"pthread_cancel", exit_thread, BY_CANCELLATION},
    {"a thread's exit after a destructor", exit_thread, IN_A_DESTRUCTOR},
    {"a C11 thread's return", exit_thread, AS_A_C11_THREAD},
    {"dlclose", close_library, false},
    {"dlclose, of a dependency", close_library, true},
    {NULL, NULL, 0},
};
