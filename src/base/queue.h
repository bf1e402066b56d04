/* Intrusive FIFO queues: a plain one for a single owner, and a lock-free inbox through which any thread feeds it. */
#ifndef BASE_QUEUE_H
#define BASE_QUEUE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* `next` is atomic only because a slab may read an object's first word while its owner writes it. */
struct link {
    _Atomic(struct link *) next;
};

/* A queue and an inbox both start as zeros. */
struct queue {
    struct link *first, *last;
    size_t length;
};

/* A Treiber stack that is only ever emptied whole, so it has no ABA problem. */
struct inbox {
    _Atomic(struct link *) newest;
};

static inline void queue_append(struct queue *queue, struct queue tail)
{
    if (!tail.length)
        return;
    if (queue->length)
        atomic_store_explicit(&queue->last->next, tail.first, memory_order_relaxed);
    else
        queue->first = tail.first;
    queue->last = tail.last;
    queue->length += tail.length;
}

static inline void queue_push(struct queue *queue, struct link *link)
{
    queue_append(queue, (struct queue){link, link, 1});
}

/* @queue must not be empty. */
static inline struct link *queue_pop(struct queue *queue)
{
    struct link *const link = queue->first;

    queue->first = atomic_load_explicit(&link->next, memory_order_relaxed);
    queue->length--;
    return link;
}

/* Safe inside malloc and in a signal handler. */
static inline void inbox_push(struct inbox *inbox, struct link *link)
{
    struct link *newest = atomic_load_explicit(&inbox->newest, memory_order_relaxed);

    do {
        atomic_store_explicit(&link->next, newest, memory_order_relaxed);
        /* Pairs with inbox_take(). It is seq_cst so that a pusher may go on to check whether the owner sleeps. */
    } while (!atomic_compare_exchange_weak_explicit(&inbox->newest, &newest, link, memory_order_seq_cst,
                                                    memory_order_relaxed));
}

static inline bool inbox_is_empty(const struct inbox *inbox)
{
    /* Pairs with inbox_push(). */
    return !atomic_load_explicit(&inbox->newest, memory_order_seq_cst);
}

/* Empty @inbox, and return what it held, oldest first. */
static inline struct queue inbox_take(struct inbox *inbox)
{
    /* Pairs with inbox_push(). */
    struct link *link = atomic_exchange_explicit(&inbox->newest, NULL, memory_order_seq_cst);
    struct queue queue = {.last = link};

    for (struct link *older; link; link = older, queue.length++) {
        older = atomic_load_explicit(&link->next, memory_order_relaxed);
        atomic_store_explicit(&link->next, queue.first, memory_order_relaxed);
        queue.first = link;
    }
    return queue;
}

#endif
