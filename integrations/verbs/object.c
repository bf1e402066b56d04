#include "object.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/compiler.h"

struct search {
    const void *address;
    struct object *found;
};

const ElfW(Phdr) * object_segment(const struct object *object, unsigned type, const void *address)
{
    for (size_t i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *const segment = &object->segments[i];

        if (segment->p_type == type && (uintptr_t)address - (object->bias + segment->p_vaddr) < segment->p_memsz)
            return segment;
    }
    return NULL;
}

static int visit(struct dl_phdr_info *info, size_t size, void *argument)
{
    const struct search *const search = argument;

    (void)size;
    *search->found = (struct object){info->dlpi_name, info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum};
    return object_segment(search->found, PT_LOAD, search->address) != NULL;
}

bool object_at(const void *address, struct object *object)
{
    return dl_iterate_phdr(visit, &(struct search){address, object});
}

/* Successive reads overlap, so that no occurrence is cut in two. */
static bool file_has_text(int file, size_t start, size_t end, const char *text)
{
    const size_t length = strlen(text);
    char chunk[8192];

    for (size_t at = start; at < end; at += sizeof(chunk) - length) {
        const ssize_t count = pread(file, chunk, MIN(sizeof(chunk), end - at), (off_t)at);

        if (count > 0 && memmem(chunk, (size_t)count, text, length))
            return true;
    }
    return false;
}

/* This searches the file and not the loaded image, where ASan poisons the gaps between constants. */
bool object_has_text(const struct object *object, const char *text)
{
    const int file = open(*object->path ? object->path : "/proc/self/exe", O_RDONLY | O_CLOEXEC);
    bool found = false;

    if (file < 0)
        return false;
    for (size_t i = 0; i < object->segment_count && !found; i++) {
        const ElfW(Phdr) *const segment = &object->segments[i];

        if (segment->p_type == PT_LOAD && !(segment->p_flags & PF_W))
            found = file_has_text(file, segment->p_offset, segment->p_offset + segment->p_filesz, text);
    }
    close(file);
    return found;
}
