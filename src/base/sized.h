/* Structs that start with struct_size, so that the caller's header may be older or newer than the library. */
#ifndef BASE_SIZED_H
#define BASE_SIZED_H

#include <errno.h>
#include <stddef.h>
#include <string.h>

/* No struct will grow past this, so a greater size is a field that was never set. */
#define SIZED_MAX 4096

/* The caller's struct_size, or a negative errno. */
static inline int sized_length(const void *theirs)
{
    size_t size;

    memcpy(&size, theirs, sizeof(size));
    if (size < sizeof(size))
        return -EINVAL;
    return size > SIZED_MAX ? -E2BIG : (int)size;
}

/* Copy the caller's struct into ours, with zeros for the fields that it lacks. */
static inline int sized_read(void *ours, size_t our_size, const void *theirs)
{
    const int length = sized_length(theirs);

    if (length < 0)
        return length;
    const size_t size = (size_t)length;
    for (size_t i = our_size; i < size; i++)
        if (((const unsigned char *)theirs)[i])
            return -E2BIG;
    memset(ours, 0, our_size);
    memcpy(ours, theirs, size < our_size ? size : our_size);
    memcpy(ours, &our_size, sizeof(our_size));
    return 0;
}

/* Copy our struct over the caller's, keeping its struct_size, with zeros for the fields that we lack. */
static inline int sized_write(void *theirs, const void *ours, size_t our_size)
{
    const int length = sized_length(theirs);

    if (length < 0)
        return length;
    const size_t size = (size_t)length;
    memset(theirs, 0, size);
    memcpy(theirs, ours, size < our_size ? size : our_size);
    memcpy(theirs, &size, sizeof(size));
    return 0;
}

#endif
