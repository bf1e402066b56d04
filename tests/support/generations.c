#include "generations.h"

#include <sys/syscall.h>
#include <sys/uio.h>

/* A merged region has other threads' pages, which may be unmapped. process_vm_readv then fails as a real pin would. */
int note_generations(struct recorder *recorder, struct registration *registration)
{
    char *const first = (char *)((uintptr_t)registration->region.addr & -PAGE);
    const size_t pages = (registration->region.length + PAGE - 1) / PAGE;
    const struct iovec to = {registration->page_notes, pages * sizeof(uint64_t)};
    struct iovec from[ARRAY_SIZE(registration->page_notes)];

    (void)recorder;
    if (pages == 1) {
        registration->page_notes[0] = *(const uint64_t *)(first + GENERATION_OFFSET);
        return 0;
    }
    if (pages > ARRAY_SIZE(from))
        return -EFAULT;
    for (size_t i = 0; i < pages; i++)
        from[i] = (struct iovec){first + i * PAGE + GENERATION_OFFSET, sizeof(uint64_t)};
    return syscall(SYS_process_vm_readv, (long)getpid(), &to, 1L, from, pages, 0L) == (long)to.iov_len ? 0 : -EFAULT;
}

uint64_t noted_generation(const struct pincache_lease *lease, const uint64_t *word)
{
    const struct registration *const registration = registration_of(lease);

    return registration->page_notes[((uintptr_t)word - (uintptr_t)registration->region.addr) / PAGE];
}
