#include "object.h"

#include <string.h>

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

/* Not memmem(): ASan would check the range, in which it has poisoned the gaps between the constants. */
static bool occurs(const char *bytes, size_t size, const char *text)
{
    const size_t length = strlen(text);

    for (size_t at = 0; at + length <= size; at++) {
        size_t matched = 0;

        while (matched < length && bytes[at + matched] == text[matched])
            matched++;
        if (matched == length)
            return true;
    }
    return false;
}

bool object_has_text(const struct object *object, const char *text)
{
    for (size_t i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *const segment = &object->segments[i];

        if (segment->p_type == PT_LOAD && (segment->p_flags & (PF_R | PF_W)) == PF_R &&
            occurs((const char *)(object->bias + segment->p_vaddr), segment->p_filesz, text))
            return true;
    }
    return false;
}
