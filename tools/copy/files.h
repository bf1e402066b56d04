/* SOURCE and DEST. The copy is made under another name beside DEST, which changes only when the copy is whole. */
#ifndef COPY_FILES_H
#define COPY_FILES_H

#include <limits.h>
#include <sys/stat.h>

#include "problem.h"

struct files {
    const char *source_name, *dest_name;
    int source, dest;
    uint64_t size;
    bool in_place;         /* DEST is a device, which cannot be replaced */
    struct stat model;     /* the copy gets this mode and owner */
    char target[PATH_MAX]; /* DEST, with symbolic links resolved */
};

/* Open SOURCE and check DEST, changing nothing. Call files_close() whatever the result. */
bool files_open(struct files *files, const char *source, const char *dest, struct problem *problem);

/* Open the file that the copy is written to. */
bool files_create(struct files *files, struct problem *problem);

/* Empty that file, so that each pass does the same work. */
bool files_rewind(const struct files *files, struct problem *problem);

/* Make the copy durable and give it the name DEST. */
bool files_commit(struct files *files, struct problem *problem);

/* Removes a copy that was not committed. */
void files_close(const struct files *files);

/* Note the problem of a read or write that returned @result, which is 0 or a negative errno. Returns false. */
bool files_note_failure(const struct files *files, bool writing, long result, struct problem *problem);

#endif
