/* <pincache/tree.h>, on top of drafts and walks. */
#include <pincache/tree.h>

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/callback.h"
#include "base/os.h"
#include "base/sanitizer.h"
#include "rcu/read.h"
#include "tree/coverage.h"
#include "tree/draft.h"
#include "tree/walk.h"

struct pincache_tree {
    struct tree tree;
    struct slab calls; /* a struct deferred_call for each pending call of `retire` */
    struct deferred deferred;
    void (*retire)(void *value, void *context);
    void *context;
};

/*
 * The next three functions wrap tree_root(), draft_restart() and draft_commit(). They tell a program's TSan that an
 * update happens before every call that sees its result.
 */
static const struct node *snapshot(struct pincache_tree *tree)
{
    const struct node *const root = tree_root(&tree->tree);

    tsan_acquire(&tree->tree);
    return root;
}

static void restart(struct draft *draft)
{
    draft_restart(draft);
    tsan_acquire(draft->tree);
}

static bool commit(struct draft *draft)
{
    tsan_release(draft->tree);
    return draft_commit(draft);
}

static void retire_value(void *context, void *value)
{
    const struct pincache_tree *const tree = context;
    struct callback frame;

    callback_enter(&frame, tree);
    tree->retire(value, tree->context);
    callback_leave(&frame);
}

static int start(struct pincache_tree *tree)
{
    const struct slab_type calls = {.size = sizeof(struct deferred_call),
                                    .tail_offset = offsetof(struct deferred_call, tail)};
    int error = deferred_init(&tree->deferred);

    if (error)
        return error;
    error = tree_init(&tree->tree, &tree->deferred, true);
    if (!error && tree->retire)
        error = deferred_add_slab(&tree->deferred, &tree->calls, &calls);
    if (error)
        deferred_destroy(&tree->deferred);
    return error;
}

int pincache_tree_create(void (*retire)(void *value, void *context), void *context, struct pincache_tree **tree)
{
    if (!tree)
        return -EINVAL;
    struct pincache_tree *const made = os_map(sizeof(*made));
    if (!made)
        return -ENOMEM;
    made->retire = retire;
    made->context = context;

    const int error = start(made);
    if (error) {
        os_unmap(made, sizeof(*made));
        return error;
    }
    lsan_add_root(made, sizeof(*made));
    *tree = made;
    return 0;
}

/* Empty the tree and retire all that it held. Returns whether the callbacks inserted or deleted anything meanwhile. */
static bool retire_everything(struct pincache_tree *tree)
{
    struct walk walk;

    /* Pairs with tree_root(). The detached nodes are freed only with their slab, so the walk needs no read section. */
    walk_overlapping(&walk, atomic_exchange_explicit(&tree->tree.root, NULL, memory_order_seq_cst), 0, UINTPTR_MAX);
    deferred_wait(&tree->deferred);
    while (tree->retire && walk_next(&walk))
        retire_value(tree, walk.at.value);
    return !deferred_is_empty(&tree->deferred) || tree_root(&tree->tree);
}

void pincache_tree_destroy(struct pincache_tree *tree)
{
    if (!tree)
        return;
    if (callback_would_deadlock(tree)) {
        fputs("pincache: tree not destroyed: call pincache_tree_destroy outside read sections and its own retire\n",
              stderr);
        return;
    }
    deferred_withdraw(&tree->deferred);
    while (retire_everything(tree))
        continue;
    deferred_destroy(&tree->deferred);
    lsan_remove_root(tree, sizeof(*tree));
    os_unmap(tree, sizeof(*tree));
}

static int check_limit(const struct node *root, struct interval added, size_t limit)
{
    if (!limit)
        return 0;
    /* Compare each size less one: the whole address space is 2^64 bytes, which does not fit in a size_t. */
    if (added.bound - added.base > limit - 1)
        return -ENOMEM;
    return coverage_of(root) - 1 > limit - 1 ? -EAGAIN : 0;
}

int pincache_tree_insert(struct pincache_tree *tree, uintptr_t base, uintptr_t bound, void *value, size_t limit)
{
    const struct interval interval = {base, bound, value};
    struct draft draft;
    int error;

    if (!tree || base > bound)
        return -EINVAL;
    draft_open(&draft, &tree->tree);
    do {
        restart(&draft);
        error = draft_insert(&draft, interval);
        if (!error)
            error = check_limit(draft.root, interval, limit);
    } while (!error && !commit(&draft));
    draft_close(&draft);
    return error;
}

int pincache_tree_delete(struct pincache_tree *tree, uintptr_t base, uintptr_t bound, void *value)
{
    struct deferred_call *call = NULL;
    struct draft draft;
    int error;

    if (!tree || base > bound)
        return -EINVAL;
    draft_open(&draft, &tree->tree);
    do {
        restart(&draft);
        error = draft_delete(&draft, (struct interval){base, bound, value});
        if (!error && tree->retire && !call) {
            call = slab_alloc(&tree->calls);
            error = call ? 0 : -ENOMEM;
        }
    } while (!error && !commit(&draft));
    /* An earlier attempt may have allocated the call, before another thread deleted the interval. */
    if (call && error) {
        draft_defer(&draft, &tree->calls, &call->link);
    } else if (call) {
        call->slab = &tree->calls;
        call->function = retire_value;
        call->context = tree;
        call->argument = value;
        draft.deferred += deferred_call(&tree->deferred, call);
    }
    draft_close(&draft);
    return error;
}

/* Check the arguments, enter a read section and begin @walk. Returns false, in no section, if an argument is bad. */
static bool begin_search(struct walk *walk, struct pincache_tree *tree, uintptr_t addr, size_t size, bool partial_ok)
{
    if (!tree || !size || size - 1 > UINTPTR_MAX - addr)
        return false;
    read_enter();
    if (partial_ok)
        walk_overlapping(walk, snapshot(tree), addr, addr + (size - 1));
    else
        walk_covering(walk, snapshot(tree), addr, addr + (size - 1));
    return true;
}

int pincache_tree_find(struct pincache_tree *tree, uintptr_t addr, size_t size, void **value)
{
    struct walk walk;

    if (!value || !begin_search(&walk, tree, addr, size, false))
        return -EINVAL;
    const bool found = walk_next(&walk);
    read_leave();
    if (!found)
        return -ENOENT;
    *value = walk.at.value;
    return 0;
}

int pincache_tree_find_all(struct pincache_tree *tree, uintptr_t addr, size_t size, void **values, int max)
{
    struct walk walk;
    int count = 0;

    if (!values || max < 0 || !begin_search(&walk, tree, addr, size, true))
        return -EINVAL;
    while (count < max && walk_next(&walk))
        values[count++] = walk.at.value;
    read_leave();
    return count;
}

int pincache_tree_iterate(struct pincache_tree *tree, uintptr_t addr, size_t size, bool partial_ok,
                          int (*visit)(uintptr_t base, uintptr_t bound, void *value, void *context), void *context)
{
    struct walk walk;
    int result = 0;

    if (!visit || !begin_search(&walk, tree, addr, size, partial_ok))
        return -EINVAL;
    while (!result && walk_next(&walk))
        result = visit(walk.at.base, walk.at.bound, walk.at.value, context);
    read_leave();
    return result;
}

/* The bytes that a non-empty snapshot covers, saturating at SIZE_MAX. */
static size_t covered_by(const struct node *root)
{
    const size_t bytes = coverage_of(root);

    return bytes ? bytes : SIZE_MAX;
}

/* Apply @figure to the current snapshot. Returns 0 for a NULL or empty tree. */
static size_t figure_of(struct pincache_tree *tree, size_t (*figure)(const struct node *root))
{
    if (!tree)
        return 0;
    read_enter();
    const struct node *const root = snapshot(tree);
    const size_t result = root ? figure(root) : 0;
    read_leave();
    return result;
}

size_t pincache_tree_size(struct pincache_tree *tree)
{
    return figure_of(tree, tree_size);
}

size_t pincache_tree_covered_bytes(struct pincache_tree *tree)
{
    return figure_of(tree, covered_by);
}

/* The results of one search. */
struct listing {
    struct interval *intervals;
    size_t count, capacity;
};

static int list_interval(uintptr_t base, uintptr_t bound, void *value, void *context)
{
    struct listing *const listing = context;

    if (listing->count == listing->capacity) {
        const size_t capacity = 2 * listing->capacity + NODE_SLOTS;
        struct interval *const grown = realloc(listing->intervals, capacity * sizeof(*grown));

        if (!grown)
            return -ENOMEM;
        listing->intervals = grown;
        listing->capacity = capacity;
    }
    listing->intervals[listing->count++] = (struct interval){base, bound, value};
    return 0;
}

static bool print_listing(const struct listing *listing, const char *message, FILE *out)
{
    bool written = !message || fprintf(out, "%s\n", message) >= 0;

    for (size_t i = 0; written && i < listing->count; i++) {
        const struct interval each = listing->intervals[i];

        written = fprintf(out, "  [0x%" PRIxPTR ", 0x%" PRIxPTR "] %p\n", each.base, each.bound, each.value) >= 0;
    }
    return written && fflush(out) == 0;
}

int pincache_tree_dump_range(struct pincache_tree *tree, uintptr_t addr, size_t size, const char *message, FILE *out)
{
    struct listing listing = {0};
    /* Copy first. Printing may block, and inside the read section it would keep every tree from reusing memory. */
    int error = out ? pincache_tree_iterate(tree, addr, size, true, list_interval, &listing) : -EINVAL;

    if (!error && !print_listing(&listing, message, out))
        error = -EIO;
    free(listing.intervals);
    return error;
}

int pincache_tree_clean(struct pincache_tree *tree)
{
    if (!tree)
        return -EINVAL;
    if (callback_would_deadlock(tree))
        return -EDEADLK;
    deferred_wait(&tree->deferred);
    deferred_trim(&tree->deferred);
    return 0;
}

void pincache_read_lock(void)
{
    read_enter();
}

void pincache_read_unlock(void)
{
    if (read_inside())
        read_leave();
}
