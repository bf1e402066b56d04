/* The executable and the shared libraries, as they are loaded. */
#ifndef PRELOAD_OBJECT_H
#define PRELOAD_OBJECT_H

#include <link.h>
#include <stdbool.h>
#include <stdint.h>

struct object {
    const char *path; /* empty for the executable */
    uintptr_t bias;   /* added to an address in the file to get the address in memory */
    const ElfW(Phdr) * segments;
    size_t segment_count;
};

/* Find the object that @address lies in. The result is valid while that object stays loaded. */
bool object_at(const void *address, struct object *object);

/* The segment of @object of this @type that holds @address, or NULL. */
const ElfW(Phdr) * object_segment(const struct object *object, unsigned type, const void *address);

/* Whether @text occurs in the read-only segments of @object. */
bool object_has_text(const struct object *object, const char *text);

#endif
