#include "config/diagnosis.h"

#include <errno.h>
#include <stdlib.h>

struct diagnosis {
    struct diagnosis_subject subject;
    bool print_stats;
};

int diagnosis_open(const struct diagnosis_subject *subject, const struct environment *environment,
                   struct diagnosis **diagnosis)
{
    struct diagnosis *const fresh = malloc(sizeof(*fresh));

    if (!fresh)
        return -ENOMEM;
    *fresh = (struct diagnosis){*subject, environment->stats};
    *diagnosis = fresh;
    return 0;
}

void diagnosis_close(struct diagnosis *diagnosis)
{
    if (diagnosis->print_stats)
        diagnosis->subject.print_stats(diagnosis->subject.cache);
    free(diagnosis);
}

void diagnosis_note(struct diagnosis *diagnosis, uintptr_t addr, size_t length, int reason, uint64_t nanoseconds)
{
    (void)diagnosis, (void)addr, (void)length, (void)reason, (void)nanoseconds;
}
