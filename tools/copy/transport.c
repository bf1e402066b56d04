#include "transport.h"

#include <pincache/uring.h>
#include <pincache/verbs.h>
#include <unistd.h>

#define MAX_CHUNK ((size_t)256 << 10)

static bool open_verbs(struct transport *transport, unsigned lanes, struct problem *problem)
{
    int error = device_open(&transport->device);

    if (error == ENODEV)
        return problem_note(problem, 0, "no RDMA device has an active port");
    if (error)
        return problem_note_locking(problem, error, "cannot open the RDMA device");
    transport->backend = BACKEND_VERBS;
    snprintf(transport->description, sizeof(transport->description), "RDMA write on %s",
             ibv_get_device_name(transport->device.context->device));
    error = pincache_verbs_open(transport->device.pd, 0, NULL, &transport->lanes[0].cache);
    if (error)
        return problem_note(problem, -error, "cannot open the cache");
    transport->cache_count = 1;
    for (; transport->lane_count < lanes; transport->lane_count++) {
        struct lane *const lane = &transport->lanes[transport->lane_count];

        lane->cache = transport->lanes[0].cache;
        error = loopback_open(&lane->loopback, &transport->device);
        if (error)
            return problem_note_locking(problem, error, "cannot make a queue pair");
    }
    return true;
}

static bool open_uring(struct transport *transport, unsigned lanes, struct problem *problem)
{
    transport->backend = BACKEND_URING;
    snprintf(transport->description, sizeof(transport->description), "io_uring fixed buffers");
    while (transport->lane_count < lanes) {
        struct lane *const lane = &transport->lanes[transport->lane_count];
        int error = io_uring_queue_init(2, &lane->ring, 0);

        if (error)
            return problem_note_locking(problem, -error, "cannot set up io_uring");
        transport->lane_count++;
        error = pincache_uring_open(&lane->ring, NULL, &lane->cache);
        if (error)
            return problem_note(problem, -error, "cannot open a cache on io_uring (which needs Linux 5.19)");
        transport->cache_count++;
    }
    return true;
}

/* All buffers together take at most half the cache's limit. The rest is for dead regions that are still pinned. */
static void size_chunks(struct transport *transport)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), parts = transport->backend == BACKEND_VERBS ? 2 : 1;
    const size_t share = transport_stats(transport).max_bytes / 2 / parts / transport->lane_count;

    transport->chunk_size = share > MAX_CHUNK ? MAX_CHUNK : share > page ? share / page * page : page;
    transport->buffer_size = parts * transport->chunk_size;
}

static bool try_backend(struct transport *transport, enum backend backend, unsigned lanes, struct problem *problem)
{
    *transport = (struct transport){0};
    if (!(backend == BACKEND_VERBS ? open_verbs : open_uring)(transport, lanes, problem)) {
        transport_close(transport);
        return false;
    }
    size_chunks(transport);
    return true;
}

bool transport_open(struct transport *transport, enum backend backend, unsigned lanes, struct problem *problem)
{
    struct problem verbs = {0}, uring = {0};

    if (backend != BACKEND_AUTO)
        return try_backend(transport, backend, lanes, problem);
    return try_backend(transport, BACKEND_VERBS, lanes, &verbs) ||
           try_backend(transport, BACKEND_URING, lanes, &uring) ||
           problem_note(problem, 0, "%s, and %s", verbs.text, uring.text);
}

void transport_close(struct transport *transport)
{
    for (unsigned i = 0; i < transport->cache_count; i++)
        pincache_close(transport->lanes[i].cache);
    for (unsigned i = 0; i < transport->lane_count; i++) {
        if (transport->backend == BACKEND_VERBS)
            loopback_close(&transport->lanes[i].loopback);
        else
            io_uring_queue_exit(&transport->lanes[i].ring);
    }
    if (transport->backend == BACKEND_VERBS)
        device_close(&transport->device);
}

struct pincache_stats transport_stats(const struct transport *transport)
{
    struct pincache_stats sum = {0}, one = {.struct_size = sizeof(one)};

    for (unsigned i = 0; i < transport->cache_count && pincache_get_stats(transport->lanes[i].cache, &one) == 0; i++) {
        sum.hits += one.hits;
        sum.pins += one.pins;
        sum.max_bytes = one.max_bytes;
    }
    return sum;
}

/* Whether an acquire of @length bytes, which returned @result, succeeded. If not, note the problem. */
static bool acquired(int result, size_t length, struct problem *problem)
{
    char step[64];

    if (!result)
        return true;
    snprintf(step, sizeof(step), "cannot pin %s", size_text(length).text);
    return problem_note_locking(problem, -result, step);
}

/*
 * Make one read or write of what is left of @chunk after @done bytes. With a @ring, it goes through the fixed buffer
 * @index. Returns the bytes moved, or a negative errno.
 */
static long transfer(struct io_uring *ring, int index, const struct chunk *chunk, char *memory, size_t done,
                     bool writing)
{
    const int fd = writing ? chunk->files->dest : chunk->files->source;
    const unsigned length = (unsigned)(chunk->length - done);
    const uint64_t offset = chunk->offset + done;
    struct io_uring_cqe *completion;
    long result;

    if (!ring) {
        result = writing ? pwrite(fd, memory + done, length, (off_t)offset)
                         : pread(fd, memory + done, length, (off_t)offset);
        return result < 0 ? -errno : result;
    }
    if (writing)
        io_uring_prep_write_fixed(io_uring_get_sqe(ring), fd, memory + done, length, offset, index);
    else
        io_uring_prep_read_fixed(io_uring_get_sqe(ring), fd, memory + done, length, offset, index);
    result = io_uring_submit(ring);
    if (result < 0)
        return result;
    while ((result = io_uring_wait_cqe(ring, &completion)) == -EINTR)
        continue;
    if (result < 0)
        return result;
    result = completion->res;
    io_uring_cqe_seen(ring, completion);
    return result;
}

static bool transfer_all(struct io_uring *ring, int index, const struct chunk *chunk, char *memory, bool writing,
                         struct problem *problem)
{
    for (size_t done = 0; done < chunk->length;) {
        const long result = transfer(ring, index, chunk, memory, done, writing);

        if (result > 0)
            done += (size_t)result;
        else if (result != -EINTR)
            return files_note_failure(chunk->files, writing, result, problem);
    }
    return true;
}

/* Read into the first half of the buffer, let the device write that to the second, and write the second out. */
static bool copy_by_verbs(const struct transport *transport, const struct lane *lane, const struct chunk *chunk,
                          struct problem *problem)
{
    char *const in = chunk->buffer, *const out = in + transport->chunk_size;
    const size_t length = chunk->length;
    struct pincache_verbs_keys from = {0}, to = {0};
    enum ibv_wc_status status = IBV_WC_GENERAL_ERR;

    if (!transfer_all(NULL, 0, chunk, in, false, problem))
        return false;
    if (acquired(pincache_verbs_acquire(lane->cache, in, length, chunk->flags, &from), length, problem) &&
        acquired(pincache_verbs_acquire(lane->cache, out, length, chunk->flags | PINCACHE_REMOTE_WRITE, &to), length,
                 problem))
        status = loopback_write(&lane->loopback, (struct keyed){in, from.lkey}, (struct keyed){out, to.rkey},
                                (uint32_t)length);
    pincache_release(from.lease);
    pincache_release(to.lease);
    if (status != IBV_WC_SUCCESS)
        return problem_note(problem, 0, "an RDMA write failed: %s", ibv_wc_status_str(status));
    return transfer_all(NULL, 0, chunk, out, true, problem);
}

static bool copy_by_uring(struct lane *lane, const struct chunk *chunk, struct problem *problem)
{
    const unsigned flags = chunk->flags | PINCACHE_LOCAL_WRITE;
    struct pincache_lease *lease;

    if (!acquired(pincache_acquire(lane->cache, chunk->buffer, chunk->length, flags, &lease), chunk->length, problem))
        return false;
    const int index = pincache_uring_index(pincache_lease_region(lease));
    const bool copied = transfer_all(&lane->ring, index, chunk, chunk->buffer, false, problem) &&
                        transfer_all(&lane->ring, index, chunk, chunk->buffer, true, problem);
    pincache_release(lease);
    return copied;
}

bool transport_copy(const struct transport *transport, struct lane *lane, const struct chunk *chunk,
                    struct problem *problem)
{
    if (transport->backend == BACKEND_VERBS)
        return copy_by_verbs(transport, lane, chunk, problem);
    return copy_by_uring(lane, chunk, problem);
}
