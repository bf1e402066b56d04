/*
 * pincache for C++17: RAII classes for a lease, a cache and a pool, and backends and completions that may throw.
 *
 * Everything is an inline wrapper of the C calls, whose contracts hold here too. A failure throws std::system_error
 * with the errno, except in the forms that take or return a std::error_code. The namespace cannot be "pincache", which
 * is the name of a struct.
 */
#ifndef PINCACHE_PINCACHE_HPP
#define PINCACHE_PINCACHE_HPP

#include <cerrno>
#include <cstdio>
#include <exception>
#include <memory>
#include <memory_resource>
#include <new>
#include <system_error>
#include <type_traits>
#include <utility>

#include <pincache/pincache.h>
#include <pincache/pool.h>
#if __has_include(<pincache/verbs.h>)
#include <pincache/verbs.h>
#endif
#if __has_include(<pincache/uring.h>)
#include <pincache/uring.h>
#endif

namespace pincache_cxx
{

namespace detail
{

inline std::error_code code_of(int result) noexcept
{
    return result < 0 ? std::error_code(-result, std::generic_category()) : std::error_code();
}

inline int check(int result, const char *call)
{
    if (result < 0)
        throw std::system_error(code_of(result), call);
    return result;
}

/* Run @body inside a callback of the library: 0, or the negative errno that stands for what it threw. */
template <class Body> int errno_of(Body &&body) noexcept
{
    try {
        body();
        return 0;
    } catch (const std::system_error &error) {
        const std::error_condition condition = error.code().default_error_condition();

        return condition.category() == std::generic_category() && condition.value() > 0 ? -condition.value() : -EIO;
    } catch (const std::bad_alloc &) {
        return -ENOMEM;
    } catch (...) {
        return -EIO;
    }
}

/* Where a completion stores its exception, while this thread is in running_completions(); otherwise null. */
inline thread_local std::exception_ptr *thrown_by_completion = nullptr;

/* Make a C call that may run completions. When it has returned, rethrow the first exception that one of them threw. */
template <class Call> int running_completions(Call &&call)
{
    std::exception_ptr thrown;
    std::exception_ptr *const outer = std::exchange(thrown_by_completion, &thrown);
    const int result = call();

    thrown_by_completion = outer;
    if (thrown)
        std::rethrow_exception(thrown);
    return result;
}

} // namespace detail

/** Owns a lease, or is empty. It is one pointer, and any thread may destroy it. It must not outlive its cache. */
class lease
{
  public:
    lease() noexcept = default;

    /** Take over a lease of the C interface, such as one that comes back in a wr_id. */
    explicit lease(pincache_lease *raw) noexcept : raw_(raw)
    {
    }

    lease(lease &&other) noexcept : raw_(other.detach())
    {
    }

    lease &operator=(lease &&other) noexcept
    {
        reset(other.detach());
        return *this;
    }

    lease(const lease &) = delete;
    lease &operator=(const lease &) = delete;

    ~lease()
    {
        reset();
    }

    explicit operator bool() const noexcept
    {
        return raw_ != nullptr;
    }

    pincache_lease *get() const noexcept
    {
        return raw_;
    }

    /** The leased region; null if there is no lease. */
    const pincache_region *region() const noexcept
    {
        return pincache_lease_region(raw_);
    }

    /** End the lease, and take over @raw instead. */
    void reset(pincache_lease *raw = nullptr) noexcept
    {
        if (pincache_lease *const old = std::exchange(raw_, raw))
            pincache_release(old);
    }

    /** Give up ownership of the lease without ending it. */
    [[nodiscard]] pincache_lease *detach() noexcept
    {
        return std::exchange(raw_, nullptr);
    }

    /** Another lease on the same region. */
    [[nodiscard]] lease retain() const noexcept
    {
        return lease(pincache_retain(raw_));
    }

    /** pincache_revoke(). The lease ends whatever the result, but the key is dead only if there is no error. */
    [[nodiscard]] std::error_code revoke() noexcept
    {
        return detail::code_of(pincache_revoke(detach()));
    }

  private:
    pincache_lease *raw_ = nullptr;
};

/** A lease on the first @length bytes of a range. */
struct prefix {
    pincache_cxx::lease lease;
    std::size_t length;
};

/**
 * A backend in C++, with the contract of struct pincache_backend. It fails by throwing, and the cache gets an errno:
 * that of a std::system_error, ENOMEM for std::bad_alloc, and EIO for anything else.
 */
class backend
{
  public:
    virtual ~backend() = default;

    /** Register @region, and return its handle. */
    virtual void *pin(const pincache_region &region) = 0;
    virtual void unpin(const pincache_region &region) = 0;

    /** Its name, flags and limits. The struct_size, the context and the callbacks are ignored. */
    virtual pincache_backend describe() const
    {
        return {};
    }
};

/** Owns an open cache, or is empty. A config's struct_size need not be set. */
class cache
{
  public:
    cache() noexcept = default;

    /** Take over a cache of the C interface. */
    explicit cache(::pincache *raw) noexcept : raw_(raw)
    {
    }

    /** Open a cache on config.backend. */
    explicit cache(pincache_config config)
    {
        config.struct_size = sizeof(config);
        detail::check(pincache_open(&config, &raw_), "pincache_open");
    }

    /** Open a cache on @owned, which is destroyed after the last unpin. */
    explicit cache(std::unique_ptr<backend> owned, pincache_config config = {})
    {
        detail::check(owned ? 0 : -EINVAL, "pincache_open");
        pincache_backend calls = owned->describe();

        calls.struct_size = sizeof(calls);
        calls.context = owned.get();
        calls.pin = pin;
        calls.unpin = unpin;
        calls.close = [](void *context) noexcept { delete static_cast<backend *>(context); };
        calls.key = nullptr;
        config.backend = &calls;
        *this = cache(config);
        static_cast<void>(owned.release());
    }

    cache(cache &&other) noexcept : raw_(other.detach())
    {
    }

    cache &operator=(cache &&other) noexcept
    {
        const cache old(std::exchange(raw_, other.detach()));

        return *this;
    }

    cache(const cache &) = delete;
    cache &operator=(const cache &) = delete;

    /** Close the cache. If a lease is held or an acquire is pending, warn on stderr and leave it open for good. */
    ~cache()
    {
        const int result = raw_ ? pincache_close(raw_) : 0;

        if (result == -EBUSY || result == -EDEADLK)
            std::fputs("pincache: a pincache_cxx::cache was destroyed while in use, so it stays open\n", stderr);
    }

    explicit operator bool() const noexcept
    {
        return raw_ != nullptr;
    }

    ::pincache *get() const noexcept
    {
        return raw_;
    }

    /** Give up ownership of the cache without closing it. */
    [[nodiscard]] ::pincache *detach() noexcept
    {
        return std::exchange(raw_, nullptr);
    }

    /** pincache_close(). After EBUSY or EDEADLK the cache is still open. */
    void close()
    {
        close_by(pincache_close, "pincache_close");
    }

    /** pincache_force_close(), which cancels pending acquires. Call detach() on every lease that is still held. */
    void force_close()
    {
        close_by(pincache_force_close, "pincache_force_close");
    }

    [[nodiscard]] PINCACHE_ADDRESS_ONLY(2) lease acquire(const void *addr, std::size_t length, unsigned flags = 0)
    {
        pincache_lease *raw = nullptr;

        detail::check(pincache_acquire(raw_, addr, length, flags, &raw), "pincache_acquire");
        return lease(raw);
    }

    /** The same without exceptions, for a caller that expects EAGAIN often. On a failure the lease is empty. */
    [[nodiscard]] PINCACHE_ADDRESS_ONLY(2) lease
        acquire(const void *addr, std::size_t length, unsigned flags, std::error_code &error) noexcept
    {
        pincache_lease *raw = nullptr;

        error = detail::code_of(pincache_acquire(raw_, addr, length, flags, &raw));
        return lease(raw);
    }

    /** The lease is empty if no such region is cached. */
    [[nodiscard]] PINCACHE_ADDRESS_ONLY(2) lease lookup(const void *addr, std::size_t length, unsigned flags = 0)
    {
        pincache_lease *raw = nullptr;
        const int result = pincache_lookup(raw_, addr, length, flags, &raw);

        detail::check(result == -ENOENT ? 0 : result, "pincache_lookup");
        return lease(raw);
    }

    [[nodiscard]] PINCACHE_ADDRESS_ONLY(2) lease
        acquire_tagged(const void *addr, std::size_t length, unsigned flags, std::uint64_t tag, void *arg = nullptr)
    {
        pincache_lease *raw = nullptr;

        detail::check(pincache_acquire_tagged(raw_, addr, length, flags, tag, arg, &raw), "pincache_acquire_tagged");
        return lease(raw);
    }

    [[nodiscard]] PINCACHE_ADDRESS_ONLY(2) prefix
        acquire_prefix(const void *addr, std::size_t length, unsigned flags = 0)
    {
        std::error_code error;
        prefix result = acquire_prefix(addr, length, flags, error);

        detail::check(-error.value(), "pincache_acquire_prefix");
        return result;
    }

    [[nodiscard]] PINCACHE_ADDRESS_ONLY(2) prefix
        acquire_prefix(const void *addr, std::size_t length, unsigned flags, std::error_code &error) noexcept
    {
        pincache_lease *raw = nullptr;
        std::size_t leased = 0;

        error = detail::code_of(pincache_acquire_prefix(raw_, addr, length, flags, &raw, &leased));
        return {lease(raw), leased};
    }

    /**
     * pincache_acquire_async(). A hit returns its lease, and never calls @done. A miss returns an empty lease, and
     * progress() calls done(std::error_code, lease) later. If @done throws, progress() rethrows the exception once the
     * C call has returned. If it throws under a direct call of pincache_progress(), the program is terminated.
     */
    template <class Done>
    [[nodiscard]] PINCACHE_ADDRESS_ONLY(2) lease
        acquire_async(const void *addr, std::size_t length, unsigned flags, Done &&done)
    {
        using stored = std::decay_t<Done>;
        pincache_lease *raw = nullptr;

        /* A hit need not pay for storing the completion. */
        if (pincache_lookup(raw_, addr, length, flags, &raw) == 0)
            return lease(raw);
        auto pending = std::make_unique<stored>(std::forward<Done>(done));
        const int result = pincache_acquire_async(raw_, addr, length, flags, complete<stored>, pending.get(), &raw);
        if (result == -EINPROGRESS)
            static_cast<void>(pending.release());
        else
            detail::check(result, "pincache_acquire_async");
        return lease(raw);
    }

    /** pincache_progress(). If completions throw, the others still run, and the first exception comes out of here. */
    int progress(unsigned budget)
    {
        return detail::check(detail::running_completions([&] { return pincache_progress(raw_, budget); }),
                             "pincache_progress");
    }

    PINCACHE_ADDRESS_ONLY(2)
    void invalidate(const void *addr, std::size_t length) noexcept
    {
        pincache_invalidate(raw_, addr, length);
    }

    int fd()
    {
        return detail::check(pincache_fd(raw_), "pincache_fd");
    }

    int evict(std::size_t bytes)
    {
        return detail::check(pincache_evict(raw_, bytes), "pincache_evict");
    }

    void flush()
    {
        detail::check(pincache_flush(raw_), "pincache_flush");
    }

    pincache_stats stats() const
    {
        pincache_stats result{};

        result.struct_size = sizeof(result);
        detail::check(pincache_get_stats(raw_, &result), "pincache_get_stats");
        return result;
    }

  private:
    static int pin(void *context, pincache_region *region) noexcept
    {
        return detail::errno_of([&] { region->handle = static_cast<backend *>(context)->pin(*region); });
    }

    static int unpin(void *context, const pincache_region *region) noexcept
    {
        return detail::errno_of([&] { static_cast<backend *>(context)->unpin(*region); });
    }

    template <class Done> static void complete(void *context, int error, pincache_lease *raw) noexcept
    {
        const std::unique_ptr<Done> done(static_cast<Done *>(context));

        try {
            (*done)(detail::code_of(error), lease(raw));
        } catch (...) {
            if (!detail::thrown_by_completion)
                std::terminate();
            if (!*detail::thrown_by_completion)
                *detail::thrown_by_completion = std::current_exception();
        }
    }

    void close_by(int (*close_call)(::pincache *), const char *name)
    {
        const auto close_and_forget = [&] {
            const int result = raw_ ? close_call(raw_) : 0;

            if (result != -EBUSY && result != -EDEADLK)
                raw_ = nullptr;
            return result;
        };

        detail::check(detail::running_completions(close_and_forget), name);
    }

    ::pincache *raw_ = nullptr;
};

/** A pool of registered memory, for std::pmr containers. Destroy the containers first, then this, then the cache. */
class pool_resource final : public std::pmr::memory_resource
{
  public:
    /** A block, and its registration, which is valid until the block is deallocated. */
    struct block {
        void *addr;
        const pincache_region *region;
    };

    /** The struct_size need not be set. A segment_alloc or segment_free in @config must not throw. */
    explicit pool_resource(cache &owner, pincache_pool_config config = {})
    {
        config.struct_size = sizeof(config);
        detail::check(pincache_pool_create(owner.get(), &config, &raw_), "pincache_pool_create");
    }

    pool_resource(const pool_resource &) = delete;
    pool_resource &operator=(const pool_resource &) = delete;

    ~pool_resource() override
    {
        pincache_pool_destroy(raw_);
    }

    pincache_pool *get() const noexcept
    {
        return raw_;
    }

    /** As allocate(), and gives the registration too. Both throw std::bad_alloc, whatever the cause. */
    [[nodiscard]] block allocate_registered(std::size_t bytes, std::size_t alignment = alignof(std::max_align_t))
    {
        block result{};

        /* A memory_resource must serve an empty request, which the pool refuses. */
        if (pincache_pool_alloc(raw_, bytes ? bytes : 1, alignment, &result.addr, &result.region))
            throw std::bad_alloc();
        return result;
    }

    /** pincache_pool_compact(). */
    int compact()
    {
        return detail::check(pincache_pool_compact(raw_), "pincache_pool_compact");
    }

  private:
    void *do_allocate(std::size_t bytes, std::size_t alignment) override
    {
        return allocate_registered(bytes, alignment).addr;
    }

    void do_deallocate(void *addr, std::size_t, std::size_t) override
    {
        pincache_pool_free(raw_, addr);
    }

    bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override
    {
        return this == &other;
    }

    pincache_pool *raw_ = nullptr;
};

#ifdef PINCACHE_VERBS_H
/** A lease, and the keys of its memory region. */
struct verbs_keys {
    pincache_cxx::lease lease;
    std::uint32_t lkey, rkey;
};

/** pincache_verbs_open(). */
inline cache open_verbs(ibv_pd *pd, unsigned extra_access = 0, pincache_config config = {})
{
    ::pincache *raw = nullptr;

    config.struct_size = sizeof(config);
    detail::check(pincache_verbs_open(pd, extra_access, &config, &raw), "pincache_verbs_open");
    return cache(raw);
}

/** pincache_verbs_acquire(). */
[[nodiscard]] PINCACHE_ADDRESS_ONLY(2) inline verbs_keys
    acquire_keys(cache &from, const void *addr, std::size_t length, unsigned flags = 0)
{
    pincache_verbs_keys keys{};

    detail::check(pincache_verbs_acquire(from.get(), addr, length, flags, &keys), "pincache_verbs_acquire");
    return {lease(keys.lease), keys.lkey, keys.rkey};
}

/**
 * pincache_verbs_acquire_dmabuf(). On a miss, export_fd(std::uint64_t &offset) returns a descriptor or a negative
 * errno. If it throws, the cache sees a failure, and then the same exception comes out of here.
 */
template <class Export>
[[nodiscard]] verbs_keys acquire_dmabuf(cache &from, std::uint64_t tag, void *base, std::size_t length, unsigned flags,
                                        Export &&export_fd)
{
    struct attempt {
        Export &export_fd;
        std::exception_ptr thrown;
    } state{export_fd, nullptr};
    const auto call = [](void *context, std::uint64_t *offset) noexcept -> int {
        try {
            return static_cast<attempt *>(context)->export_fd(*offset);
        } catch (...) {
            static_cast<attempt *>(context)->thrown = std::current_exception();
            return -ECANCELED;
        }
    };
    const pincache_dmabuf allocation{sizeof(allocation), tag, base, length, call, &state};
    pincache_verbs_keys keys{};
    const int result = pincache_verbs_acquire_dmabuf(from.get(), &allocation, flags, &keys);

    if (result < 0 && state.thrown)
        std::rethrow_exception(state.thrown);
    detail::check(result, "pincache_verbs_acquire_dmabuf");
    return {lease(keys.lease), keys.lkey, keys.rkey};
}
#endif

#ifdef PINCACHE_URING_H
/** pincache_uring_open(). */
inline cache open_uring(io_uring *ring, pincache_config config = {})
{
    ::pincache *raw = nullptr;

    config.struct_size = sizeof(config);
    detail::check(pincache_uring_open(ring, &config, &raw), "pincache_uring_open");
    return cache(raw);
}
#endif

} // namespace pincache_cxx

#endif
