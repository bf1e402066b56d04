#include "monitor/maps.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* The argument of PROCMAP_QUERY, which older kernel headers lack. */
struct query {
    uint64_t size, flags, addr;
    uint64_t start, end, mapping_flags, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name, build_id;
};

#define QUERY _IOWR('f', 17, struct query)
#define QUERY_SHARED 8

int maps_open(void)
{
    /* /proc/self/maps is empty once the first thread has exited. */
    const int fd = open("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

int maps_query(int maps, uintptr_t addr, struct mapping *mapping)
{
    struct query query = {.size = sizeof(query), .addr = addr};

    if (ioctl(maps, QUERY, &query))
        return errno == ENOENT ? -ENOENT : -ENOTTY;
    *mapping = (struct mapping){
        .start = query.start,
        .end = query.end,
        .anonymous = !(query.mapping_flags & QUERY_SHARED) && !query.inode && !query.major && !query.minor,
    };
    return 0;
}

bool maps_begin(struct maps_reader *reader)
{
    reader->at = reader->filled = 0;
    reader->fd = maps_open();
    return reader->fd >= 0;
}

void maps_end(const struct maps_reader *reader)
{
    close(reader->fd);
}

/* The next byte, or EOF. */
static int next_byte(struct maps_reader *reader)
{
    while (reader->at == reader->filled) {
        const ssize_t bytes = read(reader->fd, reader->buffer, sizeof(reader->buffer));

        if (bytes == 0 || (bytes < 0 && errno != EINTR))
            return EOF;
        reader->at = 0;
        reader->filled = bytes < 0 ? 0 : (unsigned)bytes;
    }
    return (unsigned char)reader->buffer[reader->at++];
}

/* Read hexadecimal digits up to and including @end. */
static bool read_hex(struct maps_reader *reader, int end, uintptr_t *number)
{
    *number = 0;
    for (int byte; (byte = next_byte(reader)) != end;) {
        if (byte >= '0' && byte <= '9')
            *number = *number << 4 | (uintptr_t)(byte - '0');
        else if (byte >= 'a' && byte <= 'f')
            *number = *number << 4 | (uintptr_t)(byte - 'a' + 10);
        else
            return false;
    }
    return true;
}

/* Skip up to and including @end. Returns the byte before it, or EOF. */
static int skip_past(struct maps_reader *reader, int end)
{
    int before = 0;

    for (int byte; (byte = next_byte(reader)) != end; before = byte)
        if (byte == EOF)
            return EOF;
    return before;
}

bool maps_next(struct maps_reader *reader, struct mapping *mapping)
{
    uintptr_t offset, major, minor;

    /* start-end rwxp offset major:minor inode name. Every file is on some device; the kernel escapes newlines. */
    if (!read_hex(reader, '-', &mapping->start) || !read_hex(reader, ' ', &mapping->end))
        return false;
    const int sharing = skip_past(reader, ' ');
    if (!read_hex(reader, ' ', &offset) || !read_hex(reader, ':', &major) || !read_hex(reader, ' ', &minor))
        return false;
    mapping->anonymous = next_byte(reader) == '0' && sharing == 'p' && !major && !minor;
    return skip_past(reader, '\n') != EOF;
}

bool maps_is_file(uintptr_t start, uintptr_t end)
{
    char path[64], target;

    snprintf(path, sizeof(path), "/proc/self/map_files/%" PRIxPTR "-%" PRIxPTR, start, end);
    /* Not stat(): a cached entry outlives its file when anonymous memory takes exactly the same place. */
    return readlink(path, &target, 1) > 0;
}
