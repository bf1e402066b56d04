/*
 * Finding libibverbs, and keeping proxies away from it.
 *
 * Preloading captures only the calls that go through the global scope. dlsym() on libibverbs's handle, and a library
 * that is opened with RTLD_DEEPBIND, get the real functions, which abort when they are given a proxy. Two changes to
 * the loaded libibverbs prevent that:
 *
 * - The real ibv_reg_mr() jumps to ibv_reg_mr_iova2() through the PLT, and so into our wrapper, which cannot tell it
 *   from a call by the program. We bind that GOT entry to the real function, so real calls return only real regions.
 * - The symbols of the calls that consume a region, a domain or a device are pointed at our wrappers, which take real
 *   objects too. A program may thus register through one route and deregister through the other.
 */
#include "real.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "rebind.h"

static _Atomic(const struct real *) published;

static bool same_object(const void *one, const void *other)
{
    Dl_info first, second;

    return dladdr(one, &first) && dladdr(other, &second) && first.dli_fbase == second.dli_fbase;
}

/*
 * Neither look-up is right alone. Before glibc 2.36, dlsym(RTLD_NEXT) gives a symbol's oldest version. dlvsym() gives
 * the right version, but would skip another preloaded wrapper. So dlsym() picks the object, and dlvsym() the version.
 */
static void *find_in(void *scope, const char *name, const char *version)
{
    void *const any = dlsym(scope, name), *const exact = dlvsym(scope, name, version);

    return any && exact && same_object(any, exact) ? exact : any;
}

/* RTLD_NEXT does not see a libibverbs that only a plugin has loaded; @library does. */
static void *find(void *library, const char *name, const char *version)
{
    void *const next = find_in(RTLD_NEXT, name, version);

    return next || !library ? next : find_in(library, name, version);
}

/* Point libibverbs's symbol at our wrapper, which is what the global scope has under that name. */
#define REDIRECT(name) rebind_export(calls->name, dlsym(RTLD_DEFAULT, "ibv_" #name))

static bool redirect(const struct real *calls)
{
    return rebind_import(calls->reg_mr, "ibv_reg_mr_iova2", calls->reg_mr_iova2) && REDIRECT(dereg_mr) &&
           REDIRECT(rereg_mr) && REDIRECT(dealloc_pd) && REDIRECT(close_device);
}

/*
 * This holds no lock of ours. It takes the dynamic linker's lock, and a constructor that holds that one may call us, so
 * the two could deadlock. Instead each racing thread looks the calls up for itself, and the first to finish wins.
 *
 * Thread B may look up a symbol that the winner A has already redirected, and so find our own wrapper. But A publishes
 * its table before it redirects anything. So B then sees A's table, and uses that and not its own.
 */
static const struct real *resolve(void)
{
    static const struct real absent;
    static struct real first, final;
    static atomic_flag taken = ATOMIC_FLAG_INIT;
    static _Thread_local struct real own;
    /* The handle is kept, so that libibverbs is never unloaded under the caches. */
    void *const library = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);

#define FIND(name, version) own.name = find(library, "ibv_" #name, version);
    REAL_CALLS(FIND)
    dlerror();
    if (!own.reg_mr || !own.dereg_mr)
        return &absent;
    if (atomic_flag_test_and_set_explicit(&taken, memory_order_seq_cst)) {
        /* Pairs with the stores below. While nothing is published nothing is redirected, and our own table is right. */
        const struct real *const theirs = atomic_load_explicit(&published, memory_order_seq_cst);

        return theirs ? theirs : &own;
    }
    first = final = own;
    atomic_store_explicit(&published, &first, memory_order_seq_cst);
    final.redirected = redirect(&first);
    atomic_store_explicit(&published, &final, memory_order_release);
    return &final;
}

const struct real *real(void)
{
    /* Pairs with the stores in resolve(). */
    const struct real *const calls = atomic_load_explicit(&published, memory_order_acquire);

    return calls ? calls : resolve();
}

/* If the program is linked with libibverbs, its symbols are redirected before the program can look one up. */
__attribute__((constructor)) static void resolve_early(void)
{
    if (dlsym(RTLD_NEXT, "ibv_dereg_mr"))
        real();
    dlerror();
}
