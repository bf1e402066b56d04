/* The library is loaded and unloaded while other threads map and unmap. This program is not linked with it. */
#include <dlfcn.h>
#include <pincache/pincache.h>

#include "support/harness.h"
#include "support/null_backend.h"

#define FIND(library, name) ((__typeof__(name) *)dlsym(library, #name))

enum { THREADS = 2 };

static const char *path;
static char *memory[THREADS + 1];

static int count_pin(void *pins, struct pincache_region *region)
{
    (void)region;
    tally(pins);
    return 0;
}

static void keep_unmapping(struct crew *crew, size_t index)
{
    while (!get(&crew->stopping)) {
        unmap_pages(map_pages(1), 1);
        CHECK(madvise(memory[index], PAGE, MADV_DONTNEED) == 0);
    }
}

static void touch(void *library, struct pincache *cache, const char *page)
{
    struct pincache_lease *lease;

    CHECK(FIND(library, pincache_acquire)(cache, page, PAGE, 0, &lease) == 0);
    FIND(library, pincache_release)(lease);
}

/* This thread exits after the dlclose(), and its exit runs the library's destructor of thread-specific data. */
static void *load_use_unload(void *unused)
{
    void *const library = dlopen(path, RTLD_LAZY);
    counter pins = 0;
    const struct pincache_backend backend = {
        .struct_size = sizeof(backend), .context = (void *)&pins, .pin = count_pin, .unpin = unpin_nothing};
    struct pincache *cache;

    (void)unused;
    CHECK(library);
    CHECK(FIND(library, pincache_open)(
              &(struct pincache_config){.struct_size = sizeof(struct pincache_config), .backend = &backend}, &cache) ==
          0);
    for (size_t i = 0; i <= THREADS; i++)
        touch(library, cache, memory[i]);
    CHECK(madvise(memory[THREADS], PAGE, MADV_DONTNEED) == 0);
    touch(library, cache, memory[THREADS]);
    CHECK(get(&pins) == THREADS + 2);
    CHECK(FIND(library, pincache_close)(cache) == 0 && dlclose(library) == 0);
    return NULL;
}

TEST(test_loading_and_unloading_beside_unmaps)
{
    struct crew crew;

    assert_null(dlopen(path, RTLD_LAZY | RTLD_NOLOAD));
    for (size_t i = 0; i <= THREADS; i++)
        memory[i] = map_pages(1);
    crew_start(&crew, THREADS, keep_unmapping, NULL);
    for (size_t round = 0; round < shrunk(200); round++)
        join(spawn(load_use_unload, NULL));
    crew_stop(&crew);
    /* These mappings are still watched, so an unmap would hang if no thread were left to read its event. */
    for (size_t i = 0; i <= THREADS; i++)
        unmap_pages(memory[i], 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {ENTRY(test_loading_and_unloading_beside_unmaps)};

    CHECK(argc == 2);
    path = argv[1];
    return RUN_TESTS(tests);
}
