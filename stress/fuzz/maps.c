/*
 * The reader of /proc/thread-self/maps. It must get through any bytes without a fault, and must parse correctly every
 * line that the kernel could print.
 */
#include "monitor/maps.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "fuzz.h"

enum { MAX_LINES = 256 };

/* The second test takes the fuzzer's input as an array of these, and prints a line for each. */
struct line {
    uint64_t start, end, offset;
    uint8_t major, minor, inode, flags;
    uint16_t padding; /* some names are long enough to cross the reader's buffer */
    char name[10];
};

static FILE *new_file(void)
{
    FILE *const file = fdopen(memfd_create("maps", 0), "w");

    EXPECT(file);
    return file;
}

/* Closes @file. */
static size_t read_back(FILE *file, struct mapping *mappings)
{
    struct maps_reader reader = {.fd = fileno(file)};
    struct mapping mapping;
    size_t count = 0;

    EXPECT(fflush(file) == 0 && lseek(reader.fd, 0, SEEK_SET) == 0);
    for (; maps_next(&reader, &mapping); count++)
        mappings[count % MAX_LINES] = mapping;
    fclose(file);
    return count;
}

static void read_anything(const uint8_t *data, size_t size)
{
    struct mapping mappings[MAX_LINES];
    FILE *const file = new_file();
    size_t newlines = 0;

    for (size_t i = 0; i < size; i++)
        newlines += data[i] == '\n';
    EXPECT(fwrite(data, 1, size, file) == size);
    struct maps_reader reader = {.fd = fileno(file)};
    EXPECT(fflush(file) == 0 && lseek(reader.fd, 0, SEEK_SET) == 0);
    for (size_t count = 1; maps_next_registered(&reader, mappings); count++)
        EXPECT(2 * count <= newlines);
    EXPECT(read_back(file, mappings) <= newlines);
}

static void print_line(FILE *file, const struct line *line)
{
    fprintf(file, "%08" PRIx64 "-%08" PRIx64 " %c%c%c%c %08" PRIx64 " %02x:%02x %u %*s", line->start, line->end,
            line->flags & 2 ? 'r' : '-', line->flags & 4 ? 'w' : '-', line->flags & 8 ? 'x' : '-',
            line->flags & 1 ? 's' : 'p', line->offset, line->major, line->minor, line->inode,
            line->flags < 240 ? 0 : line->padding % 4200, "");
    for (size_t i = 0; i < sizeof(line->name) && line->name[i]; i++)
        if (line->name[i] == '\n')
            fputs("\\012", file);
        else
            fputc(line->name[i], file);
    fputc('\n', file);
}

static void read_what_the_kernel_prints(const uint8_t *data, size_t size)
{
    struct line lines[MAX_LINES];
    struct mapping mappings[MAX_LINES];
    const size_t count = size < sizeof(lines) ? size / sizeof(lines[0]) : MAX_LINES;
    FILE *const file = new_file();

    memcpy(lines, data, count * sizeof(lines[0]));
    for (size_t i = 0; i < count; i++)
        print_line(file, &lines[i]);
    EXPECT(read_back(file, mappings) == count);
    for (size_t i = 0; i < count; i++) {
        EXPECT(mappings[i].start == lines[i].start && mappings[i].end == lines[i].end);
        EXPECT(mappings[i].offset == lines[i].offset && mappings[i].inode == lines[i].inode);
        EXPECT(mappings[i].device == makedev(lines[i].major, lines[i].minor));
        EXPECT(mappings[i].protection == (lines[i].flags >> 1 & 7));
        EXPECT(mappings[i].kind == (lines[i].flags & 1                                   ? MAPPING_SHARED
                                    : lines[i].major || lines[i].minor || lines[i].inode ? MAPPING_FILE
                                                                                         : MAPPING_ANONYMOUS));
        if (lines[i].name[0] != ' ' && !memchr(lines[i].name, '\n', sizeof(lines[i].name)))
            EXPECT(strncmp(mappings[i].name, lines[i].name, sizeof(lines[i].name)) == 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_anything(data, size);
    read_what_the_kernel_prints(data, size);
    return 0;
}
