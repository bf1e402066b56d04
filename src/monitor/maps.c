/*
 * Files are opened, read and closed by raw system calls. libc's are cancellation points, and ThreadSanitizer would take
 * a descriptor in the private table of the monitor's thread for the program's descriptor of the same number.
 */
#include "monitor/maps.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* The argument of PROCMAP_QUERY, which older kernel headers lack. */
struct query {
    uint64_t size, flags, addr;
    uint64_t start, end, mapping_flags, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name, build_id;
};

#define QUERY _IOWR('f', 17, struct query)
#define QUERY_PROTECTION 7 /* the same bits as PROT_READ, PROT_WRITE and PROT_EXEC */
#define QUERY_SHARED 8

/* The kernel backs MAP_ANONYMOUS | MAP_HUGETLB with a file of this name. Nobody can open it to truncate it. */
#define HUGETLB_NAME "/anon_hugepage (deleted)"

static enum mapping_kind kind_of(const struct mapping *mapping, bool shared)
{
    if (shared)
        return MAPPING_SHARED;
    if (!mapping->device && !mapping->inode)
        return MAPPING_ANONYMOUS;
    return strcmp(mapping->name, HUGETLB_NAME) == 0 ? MAPPING_HUGETLB : MAPPING_FILE;
}

static int open_file(const char *path)
{
    const long fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);

    return fd < 0 ? -errno : (int)fd;
}

int maps_open(void)
{
    /* /proc/self/maps is empty once the first thread has exited. */
    return open_file("/proc/thread-self/maps");
}

int maps_query(int maps, uintptr_t addr, struct mapping *mapping)
{
    char name[PATH_MAX];
    struct query query = {.size = sizeof(query), .addr = addr, .name_size = sizeof(name), .name = (uintptr_t)name};

    /* The kernel writes nothing for a mapping that has no name. */
    memset(name, 0, sizeof(mapping->name));
    if (ioctl(maps, QUERY, &query))
        return errno == ENOENT ? -ENOENT : -ENOTTY;
    *mapping = (struct mapping){
        .start = query.start,
        .end = query.end,
        .protection = (int)(query.mapping_flags & QUERY_PROTECTION),
        .device = makedev(query.major, query.minor),
        .inode = query.inode,
        .offset = query.offset,
    };
    memcpy(mapping->name, name, sizeof(mapping->name) - 1);
    mapping->kind = kind_of(mapping, query.mapping_flags & QUERY_SHARED);
    return 0;
}

static bool begin(struct maps_reader *reader, int fd)
{
    reader->at = reader->filled = 0;
    reader->fd = fd;
    return fd >= 0;
}

bool maps_begin(struct maps_reader *reader)
{
    return begin(reader, maps_open());
}

bool maps_begin_registered(struct maps_reader *reader)
{
    return begin(reader, open_file("/proc/thread-self/smaps"));
}

void maps_end(const struct maps_reader *reader)
{
    syscall(SYS_close, reader->fd);
}

/* The next byte, or EOF. */
static int next_byte(struct maps_reader *reader)
{
    while (reader->at == reader->filled) {
        const long bytes = syscall(SYS_read, reader->fd, reader->buffer, sizeof(reader->buffer));

        if (bytes == 0 || (bytes < 0 && errno != EINTR))
            return EOF;
        reader->at = 0;
        reader->filled = bytes < 0 ? 0 : (unsigned)bytes;
    }
    return (unsigned char)reader->buffer[reader->at++];
}

/* Read digits up to and including @end. */
static bool read_number(struct maps_reader *reader, unsigned base, int end, uint64_t *number)
{
    *number = 0;
    for (int byte; (byte = next_byte(reader)) != end;) {
        if (byte >= '0' && byte <= '9')
            *number = *number * base + (unsigned)(byte - '0');
        else if (byte >= 'a' && byte <= 'f')
            *number = *number * base + (unsigned)(byte - 'a' + 10);
        else
            return false;
    }
    return true;
}

/* Read up to and including @end. @text gets as much as fits, without the leading spaces. */
static bool read_text(struct maps_reader *reader, int end, char *text, size_t size)
{
    size_t length = 0;

    for (int byte; (byte = next_byte(reader)) != end;) {
        if (byte == EOF)
            return false;
        if (length + 1 < size && (length || byte != ' '))
            text[length++] = (char)byte;
    }
    text[length] = '\0';
    return true;
}

bool maps_next(struct maps_reader *reader, struct mapping *mapping)
{
    uint64_t start, end, major, minor;
    char mode[5] = "";

    /* start-end rwxp offset major:minor inode name. The kernel escapes a newline in a name. */
    if (!read_number(reader, 16, '-', &start) || !read_number(reader, 16, ' ', &end) ||
        !read_text(reader, ' ', mode, sizeof(mode)) || !read_number(reader, 16, ' ', &mapping->offset) ||
        !read_number(reader, 16, ':', &major) || !read_number(reader, 16, ' ', &minor) ||
        !read_number(reader, 10, ' ', &mapping->inode) ||
        !read_text(reader, '\n', mapping->name, sizeof(mapping->name)))
        return false;
    mapping->start = start;
    mapping->end = end;
    mapping->device = makedev((unsigned)major, (unsigned)minor);
    mapping->protection =
        (mode[0] == 'r' ? PROT_READ : 0) | (mode[1] == 'w' ? PROT_WRITE : 0) | (mode[2] == 'x' ? PROT_EXEC : 0);
    mapping->kind = kind_of(mapping, mode[3] != 'p');
    return true;
}

bool maps_next_registered(struct maps_reader *reader, struct mapping *mapping)
{
    char line[256];

    /* In smaps, lines of figures follow each mapping. The last of them lists its flags, in two letters each. */
    while (maps_next(reader, mapping)) {
        do {
            if (!read_text(reader, '\n', line, sizeof(line)))
                return false;
        } while (strncmp(line, "VmFlags:", strlen("VmFlags:")) != 0);
        if (strstr(line, " uw"))
            return true;
    }
    return false;
}

int maps_find(uintptr_t addr, struct mapping *mapping)
{
    struct maps_reader reader;

    if (!maps_begin(&reader))
        return reader.fd;
    int error = maps_query(reader.fd, addr, mapping);
    while (error == -ENOTTY) {
        if (!maps_next(&reader, mapping) || mapping->start > addr)
            error = -ENOENT;
        else if (mapping->end > addr)
            error = 0;
    }
    maps_end(&reader);
    return error;
}

bool maps_is_file(uintptr_t start, uintptr_t end)
{
    char path[64], target[sizeof(HUGETLB_NAME) + 1] = "";

    snprintf(path, sizeof(path), "/proc/self/map_files/%" PRIxPTR "-%" PRIxPTR, start, end);
    /* Not stat(), which can succeed on a cached directory entry after anonymous memory has replaced the file. */
    return readlink(path, target, sizeof(target) - 1) > 0 && strcmp(target, HUGETLB_NAME) != 0;
}
