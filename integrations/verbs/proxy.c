#include "proxy.h"

#include <pthread.h>
#include <sys/mman.h>

enum { LATER_CHUNKS = 24 };

struct proxy first_chunk[FIRST_CHUNK];
THREAD_LOCAL struct magazine magazine;

/*
 * Each chunk is twice as long as the one before. Relaxed accesses are enough: a thread needs to see a chunk only if it
 * has a proxy from there, and it got that through the depot's mutex or through the program's own synchronization.
 */
static _Atomic(struct proxy *) later_chunks[LATER_CHUNKS];

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* guards the depot */
static struct {
    struct proxy *free;
    struct proxy *unused, *end; /* of the newest chunk */
    unsigned later_count;
} depot = {.unused = first_chunk, .end = first_chunk + FIRST_CHUNK};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key;
static bool have_exit_key;

static size_t later_length(unsigned index)
{
    return (size_t)FIRST_CHUNK << (index + 1);
}

bool proxy_in_later_chunk(const struct ibv_mr *mr)
{
    for (unsigned i = 0; i < LATER_CHUNKS; i++) {
        const struct proxy *const chunk = atomic_load_explicit(&later_chunks[i], memory_order_relaxed);

        if (!chunk)
            break;
        if ((uintptr_t)mr - (uintptr_t)chunk < later_length(i) * sizeof(*chunk))
            return true;
    }
    return false;
}

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

static bool add_chunk(void)
{
    if (depot.later_count == LATER_CHUNKS)
        return false;
    const size_t length = later_length(depot.later_count);
    struct proxy *const chunk =
        mmap(NULL, length * sizeof(*chunk), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (chunk == MAP_FAILED)
        return false;
    atomic_store_explicit(&later_chunks[depot.later_count++], chunk, memory_order_relaxed);
    depot.unused = chunk;
    depot.end = chunk + length;
    return true;
}

static struct proxy *depot_take(void)
{
    struct proxy *const proxy = depot.free;

    if (!proxy)
        return depot.unused < depot.end || add_chunk() ? depot.unused++ : NULL;
    depot.free = proxy->next;
    return proxy;
}

/* Move up to @count proxies from this thread's magazine to the depot. */
static void spill(unsigned count)
{
    lock();
    for (struct proxy *proxy; count && (proxy = magazine.first); count--) {
        magazine.first = proxy->next;
        magazine.vacancies++;
        proxy->next = depot.free;
        depot.free = proxy;
    }
    unlock();
}

/* A later destructor may use the magazine again. It then takes a slow path, which sets this destructor once more. */
static void at_thread_exit(void *unused)
{
    (void)unused;
    spill(MAGAZINE);
    magazine.vacancies = 0;
}

static void prepare_process(void)
{
    have_exit_key = pthread_key_create(&exit_key, at_thread_exit) == 0;
    pthread_atfork(lock, unlock, unlock);
}

static void prepare_empty_magazine(void)
{
    pthread_once(&once, prepare_process);
    if (have_exit_key)
        pthread_setspecific(exit_key, &magazine);
    magazine.vacancies = MAGAZINE;
}

bool magazine_refill(void)
{
    prepare_empty_magazine();
    lock();
    for (struct proxy *proxy; magazine.vacancies > MAGAZINE / 2 && (proxy = depot_take()); magazine.vacancies--) {
        proxy->next = magazine.first;
        magazine.first = proxy;
    }
    unlock();
    return magazine.first != NULL;
}

void magazine_make_vacancies(void)
{
    if (magazine.first)
        spill(MAGAZINE / 2);
    else
        prepare_empty_magazine();
}
