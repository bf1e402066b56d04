/* A job's statistics files, reduced to the last line of each cache. That is enough, as the counts are cumulative. */
#ifndef INFO_JOB_H
#define INFO_JOB_H

#include "config/snapshot.h"

struct job_cache {
    char host[SNAPSHOT_NAME_BYTES];
    uint64_t pid, cache, opened_us, line;
    int rank;
    char *text; /* the last line, kept as text because a struct snapshot is much larger */
};

/* A zeroed job is empty. */
struct job {
    struct job_cache **caches;
    size_t count, capacity;
    void *index; /* a tree of tsearch() */
};

/*
 * Add a file, or stdin for "-", and say on stderr what was skipped. Returns false if the file cannot be read, is not
 * pincache's, or has lines of a later format.
 */
bool job_read(struct job *job, const char *path);

/* Order the caches so that those of one process are together. */
void job_sort(struct job *job);
bool job_same_process(const struct job_cache *one, const struct job_cache *other);

void job_free(struct job *job);

/* Returns @memory, or ends the program if it is NULL. */
void *or_exit(void *memory);

#endif
