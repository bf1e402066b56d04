/* <pincache/pincache.hpp>, on a backend in C++ and on the fake RDMA device. */
#include <pincache/pincache.hpp>

#include <atomic>
#include <csetjmp>
#include <cstdarg>
#include <functional>
#include <poll.h>
#include <stdexcept>
#include <string>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

#include <infiniband/verbs.h>

/* fake_verbs_counts names both a function and a struct, which g++ warns of as shadowing. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
#include "fake_verbs/fake_verbs.h"
#pragma GCC diagnostic pop

extern "C" {
#include <cmocka.h>
}

namespace pc = pincache_cxx;

static_assert(!std::is_copy_constructible_v<pc::lease> && !std::is_copy_assignable_v<pc::lease>);
static_assert(std::is_nothrow_move_constructible_v<pc::lease> && std::is_nothrow_move_assignable_v<pc::lease>);
static_assert(!std::is_copy_constructible_v<pc::cache> && std::is_nothrow_move_assignable_v<pc::cache>);
static_assert(sizeof(pc::lease) == sizeof(void *));

/* cmocka's assertions jump past destructors, so this one ends the process instead. */
#define CHECK(...) ((__VA_ARGS__) ? void() : check_failed(__LINE__, #__VA_ARGS__))
#define TEST(name) void name(void **)

namespace
{

[[noreturn]] void check_failed(int line, const char *condition)
{
    std::fprintf(stderr, "%s:%d: check failed: %s\n", __FILE__, line, condition);
    _exit(1);
}

const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));

/* Pages that no backend here touches, and that never merge. */
char *lone_page(std::size_t number)
{
    return reinterpret_cast<char *>((std::uintptr_t{1} << 40) + 2 * number * page);
}

/* The errno of the std::system_error that @body throws, or 0. */
template <class Body> int error_of(Body body)
{
    try {
        static_cast<void>(body());
    } catch (const std::system_error &error) {
        return error.code().value();
    }
    return 0;
}

struct private_error {
    int number;
};

/* The number of the private_error that @body throws, or 0. */
template <class Body> int private_error_of(Body body)
{
    try {
        static_cast<void>(body());
    } catch (const private_error &error) {
        return error.number;
    }
    return 0;
}

struct device {
    std::atomic<int> pinned{0}, destroyed{0};
    std::function<void()> on_pin = [] {}, on_unpin = [] {};
};

class counting_backend final : public pc::backend
{
  public:
    explicit counting_backend(device &state) : state_(state)
    {
    }

    ~counting_backend() override
    {
        state_.destroyed++;
    }

    void *pin(const pincache_region &) override
    {
        state_.on_pin();
        state_.pinned++;
        return &state_;
    }

    void unpin(const pincache_region &region) override
    {
        CHECK(region.handle == &state_);
        state_.on_unpin();
        state_.pinned--;
    }

    pincache_backend describe() const override
    {
        pincache_backend facts{};

        facts.name = "counting";
        facts.max_regions = 100;
        return facts;
    }

  private:
    device &state_;
};

pincache_config quiet_config(std::size_t max_bytes = SIZE_MAX)
{
    pincache_config config{};

    config.monitor = PINCACHE_MONITOR_HOST;
    config.reclaim = PINCACHE_RECLAIM_MANUAL;
    config.max_bytes = max_bytes;
    return config;
}

pc::cache open_on(device &state, std::size_t max_bytes = SIZE_MAX)
{
    return pc::cache(std::make_unique<counting_backend>(state), quiet_config(max_bytes));
}

/* How many regions are leased. */
int leased(pc::cache &cache, const device &state)
{
    cache.flush();
    return state.pinned;
}

void wait_for(pc::cache &cache)
{
    pollfd readable{cache.fd(), POLLIN, 0};

    CHECK(poll(&readable, 1, -1) == 1);
}

TEST(test_a_lease_ends_once_with_its_last_owner)
{
    device state;
    pc::cache cache = open_on(state);
    {
        pc::lease first = cache.acquire(lone_page(0), 1), second = cache.acquire(lone_page(1), 1);
        pc::lease &same = second;

        CHECK(first.region()->addr == lone_page(0) && leased(cache, state) == 2);
        second = std::move(first);
        CHECK(!first && !first.region() && leased(cache, state) == 1);
        second = std::move(same);
        const pc::lease third = second.retain();
        second.reset();
        CHECK(third.region()->addr == lone_page(0) && leased(cache, state) == 1);
    }
    CHECK(leased(cache, state) == 0);
    pincache_lease *const wr_id = cache.acquire(lone_page(0), 1).detach();
    CHECK(leased(cache, state) == 1 && pc::lease(wr_id).get() == wr_id);
    CHECK(leased(cache, state) == 0);
}

TEST(test_revoke_says_whether_the_key_is_dead)
{
    device state;
    pc::cache cache = open_on(state);
    pc::lease first = cache.acquire(lone_page(0), 1), second = first.retain();

    CHECK(first.revoke() == std::errc::device_or_resource_busy && !first && state.pinned == 1);
    CHECK(!second.revoke() && state.pinned == 0);
    CHECK(second.revoke() == std::errc::invalid_argument);
}

TEST(test_a_cache_closes_once_and_destroys_its_backend)
{
    device one, other, refused;
    pincache_config bad = quiet_config();
    {
        pc::cache cache = open_on(one);
        pc::lease lease = cache.acquire(lone_page(0), 1);

        CHECK(cache.stats().max_regions == 100);
        CHECK(error_of([&] { cache.close(); }) == EBUSY && cache);
        lease.reset();
        cache = open_on(other);
        CHECK(one.destroyed == 1 && one.pinned == 0);
        const pc::cache moved = std::move(cache);
        CHECK(!cache && other.destroyed == 0);
        CHECK(error_of([&] { return cache.acquire(lone_page(0), 1); }) == EINVAL);
    }
    CHECK(other.destroyed == 1);
    bad.monitor = static_cast<pincache_monitor>(7);
    CHECK(error_of([&] { return pc::cache(std::make_unique<counting_backend>(refused), bad); }) == EINVAL);
    CHECK(refused.destroyed == 1);
    CHECK(error_of([] { return pc::cache(std::unique_ptr<pc::backend>()); }) == EINVAL);
    CHECK(error_of([] { return pc::cache(pincache_config{}); }) == EINVAL);
    CHECK(error_of([] { return pc::open_uring(nullptr); }) == EINVAL);
}

TEST(test_a_cache_that_is_destroyed_too_early_stays_open)
{
    device state;
    pc::lease lease;
    pincache *raw;
    {
        pc::cache cache = open_on(state);

        lease = cache.acquire(lone_page(0), 1);
        raw = cache.get();
    }
    CHECK(state.pinned == 1 && lease.region()->addr == lone_page(0));
    lease.reset();
    pc::cache(raw).close();
    CHECK(state.destroyed == 1);
}

TEST(test_a_full_cache_throws_or_gives_a_code_or_a_prefix)
{
    device state;
    pc::cache cache = open_on(state, 2 * page);
    std::error_code error;

    CHECK(!cache.lookup(lone_page(0), 1));
    const auto [lease, length] = cache.acquire_prefix(lone_page(0), 10 * page);
    CHECK(lease && length == 2 * page && cache.lookup(lone_page(0), 1));
    CHECK(error_of([&] { return cache.acquire(lone_page(9), 1); }) == EAGAIN);
    CHECK(error_of([&] { return cache.acquire_prefix(lone_page(9), 1); }) == EAGAIN);
    CHECK(error_of([&] { return cache.acquire_tagged(lone_page(9), 1, 0, 1); }) == EAGAIN);
    CHECK(!cache.acquire(lone_page(9), 1, 0, error) && error == std::errc::resource_unavailable_try_again);
    CHECK(cache.acquire(lone_page(0), 1, 0, error) && !error);
    cache.invalidate(lone_page(0), 1);
    CHECK(!cache.lookup(lone_page(0), 1) && cache.evict(SIZE_MAX) == 0);
}

TEST(test_what_a_backend_throws_becomes_an_errno)
{
    device state;
    pc::cache cache = open_on(state, page);
    const auto error_after = [&](auto thrown) {
        state.on_pin = [thrown] { throw thrown; };
        return error_of([&] { return cache.acquire(lone_page(0), 1); });
    };

    CHECK(error_after(std::system_error(EFAULT, std::system_category())) == EFAULT);
    CHECK(error_after(std::system_error(0, std::generic_category())) == EIO);
    CHECK(error_after(std::bad_alloc()) == ENOMEM);
    CHECK(error_after(private_error{1}) == EIO);
    /* An exception that had crossed the library would have left the only page of quota taken. */
    state.on_pin = [] {};
    CHECK(cache.acquire(lone_page(0), 1));
    state.on_unpin = [] { throw std::runtime_error("busy"); };
    CHECK(error_of([&] { cache.flush(); }) == EIO && state.pinned == 1);
    state.on_unpin = [] {};
    cache.close();
    CHECK(!cache && state.pinned == 0);
}

TEST(test_a_completion_may_own_things_and_gets_its_lease)
{
    device state;
    pc::cache cache = open_on(state);
    const auto token = std::make_shared<int>();
    pc::lease kept;

    CHECK(!cache.acquire_async(
        lone_page(0), 1, 0, [&kept, token, unique = std::make_unique<int>()](std::error_code error, pc::lease lease) {
            CHECK(!error && unique);
            kept = std::move(lease);
        }));
    CHECK(token.use_count() == 2);
    while (!kept) {
        wait_for(cache);
        cache.progress(1);
    }
    CHECK(token.use_count() == 1 && kept.region()->addr == lone_page(0));
    const auto never = [token](std::error_code, pc::lease) { CHECK(false); };
    CHECK(cache.acquire_async(lone_page(0), 1, 0, never));
    CHECK(error_of([&] { return cache.acquire_async(lone_page(1), 0, 0, never); }) == EINVAL);
    CHECK(token.use_count() == 2);
}

TEST(test_what_a_completion_throws_comes_out_of_progress)
{
    device state;
    pc::cache cache = open_on(state);
    int ran = 0, thrown = 0;

    CHECK(!cache.acquire_async(lone_page(0), 1, 0, [&](std::error_code, pc::lease) { throw private_error{++ran}; }));
    CHECK(!cache.acquire_async(lone_page(1), 1, 0, [&](std::error_code, pc::lease) { ran++; }));
    while (ran < 2) {
        wait_for(cache);
        thrown += private_error_of([&] { return cache.progress(10); });
    }
    CHECK(thrown == 1 && leased(cache, state) == 0);
    cache.close();
}

TEST(test_force_close_cancels_a_completion_and_passes_its_exception_on)
{
    device state;
    pc::cache cache = open_on(state, page);

    static_cast<void>(cache.acquire(lone_page(0), 1).detach());
    CHECK(!cache.acquire_async(lone_page(1), 1, 0, [](std::error_code error, pc::lease lease) {
        CHECK(!lease);
        throw private_error{error.value()};
    }));
    CHECK(private_error_of([&] { cache.force_close(); }) == ECANCELED);
    CHECK(!cache && state.pinned == 0 && state.destroyed == 1);
}

TEST(test_a_completion_that_throws_under_the_c_call_terminates)
{
    const pid_t child = fork();
    int status;

    if (child == 0) {
        device state;
        pc::cache cache = open_on(state);

        alarm(60);
        std::set_terminate([] { _exit(42); });
        CHECK(!cache.acquire_async(lone_page(0), 1, 0, [](std::error_code, pc::lease) { throw private_error{1}; }));
        while (!private_error_of([&] { return wait_for(cache), pincache_progress(cache.get(), 1); }))
            continue;
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 42);
}

TEST(test_containers_live_in_registered_memory)
{
    device state;
    pc::cache cache = open_on(state, 4 << 20);
    {
        pc::pool_resource pool(cache), other(cache);
        std::pmr::vector<std::pmr::string> words(&pool);

        for (int i = 0; i < 1000; i++)
            words.emplace_back(100, static_cast<char>('a' + i % 26));
        CHECK(words[999] == std::pmr::string(100, 'l'));
        CHECK(cache.lookup(words.data(), sizeof(words[0]) * words.size()) && cache.lookup(words[0].data(), 100));
        CHECK(pool == pool && pool != other);

        const auto [addr, region] = pool.allocate_registered(0, 4096);
        CHECK(reinterpret_cast<std::uintptr_t>(addr) % 4096 == 0 && region->addr <= addr && region->handle == &state);
        pool.deallocate(addr, 0, 4096);
        try {
            words[0].resize(8 << 20);
            CHECK(false);
        } catch (const std::bad_alloc &) {
            CHECK(words[0].size() == 100);
        }
        words = decltype(words)(&pool);
        CHECK(pool.compact() > 0 && state.pinned == 0);
    }
    cache.close();
}

TEST(test_verbs_gives_keys_and_an_export_may_throw)
{
    ibv_pd *const pd = fake_verbs_pd();
    const int file = memfd_create("dmabuf", 0);
    const auto export_fd = [file](std::uint64_t &offset) { return offset = page, dup(file); };
    const auto fail_to_export = [](std::uint64_t &) -> int { throw private_error{5}; };
    pc::cache cache = pc::open_verbs(pd, 0, quiet_config());
    fake_verbs_region region;

    CHECK(ftruncate(file, static_cast<off_t>(2 * page)) == 0);
    {
        const auto [lease, lkey, rkey] = pc::acquire_keys(cache, lone_page(0), 1, PINCACHE_REMOTE_READ);

        CHECK(lease && fake_verbs_find(lkey, &region) && region.lkey == lkey && region.rkey == rkey);
    }
    CHECK(private_error_of([&] { return pc::acquire_dmabuf(cache, 1, lone_page(1), page, 0, fail_to_export); }) == 5);
    CHECK(fake_verbs_find(pc::acquire_dmabuf(cache, 1, lone_page(1), page, 0, export_fd).rkey, &region));
    CHECK(region.dmabuf_offset == page);
    cache.close();
    CHECK(ibv_dealloc_pd(pd) == 0 && close(file) == 0);
}

} // namespace

int main()
{
    const CMUnitTest tests[] = {
        cmocka_unit_test(test_a_lease_ends_once_with_its_last_owner),
        cmocka_unit_test(test_revoke_says_whether_the_key_is_dead),
        cmocka_unit_test(test_a_cache_closes_once_and_destroys_its_backend),
        cmocka_unit_test(test_a_cache_that_is_destroyed_too_early_stays_open),
        cmocka_unit_test(test_a_full_cache_throws_or_gives_a_code_or_a_prefix),
        cmocka_unit_test(test_what_a_backend_throws_becomes_an_errno),
        cmocka_unit_test(test_a_completion_may_own_things_and_gets_its_lease),
        cmocka_unit_test(test_what_a_completion_throws_comes_out_of_progress),
        cmocka_unit_test(test_force_close_cancels_a_completion_and_passes_its_exception_on),
        cmocka_unit_test(test_a_completion_that_throws_under_the_c_call_terminates),
        cmocka_unit_test(test_containers_live_in_registered_memory),
        cmocka_unit_test(test_verbs_gives_keys_and_an_export_may_throw),
    };

    alarm(120);
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
