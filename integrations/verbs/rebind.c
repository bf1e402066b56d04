/* GOT and symbol table patching, for 64-bit ELF as glibc loads it. */
#include "rebind.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "object.h"

/*
 * The protection that the dynamic linker left on @page, which holds @word. The linker rounds both ends of RELRO down to
 * a page, so a page is read-only if its last byte is in RELRO.
 */
static int protection_of(const struct object *object, const void *word, const char *page, size_t page_size)
{
    const unsigned flags = object_segment(object, PT_LOAD, word)->p_flags;

    if (object_segment(object, PT_GNU_RELRO, page + page_size - 1))
        return PROT_READ;
    return PROT_READ | (flags & PF_W ? PROT_WRITE : 0) | (flags & PF_X ? PROT_EXEC : 0);
}

/* Other threads may be using the page. So we only add write access to it, and change the word in one atomic store. */
static bool overwrite(const void *word, uintptr_t value)
{
    const size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
    char *const page = (char *)((uintptr_t)word & ~(page_size - 1));
    struct object object;

    if (!object_at(word, &object))
        return false;
    const int protection = protection_of(&object, word, page, page_size);
    if (mprotect(page, page_size, protection | PROT_WRITE))
        return false;
    atomic_store_explicit((_Atomic uintptr_t *)word, value, memory_order_seq_cst);
    mprotect(page, page_size, protection);
    return true;
}

static uintptr_t dynamic_value(const struct link_map *library, ElfW(Sxword) tag)
{
    for (const ElfW(Dyn) *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

/* glibc adds the load address to these entries, unless the dynamic section is read-only. */
static const void *dynamic_table(const struct link_map *library, ElfW(Sxword) tag)
{
    const uintptr_t value = dynamic_value(library, tag);

    return (const void *)(value < library->l_addr ? value + library->l_addr : value);
}

static bool rebind_in_table(const struct link_map *library, ElfW(Sxword) table_tag, ElfW(Sxword) size_tag,
                            const char *name, const void *target)
{
    const ElfW(Rela) *const relocations = dynamic_table(library, table_tag);
    const ElfW(Sym) *const symbols = dynamic_table(library, DT_SYMTAB);
    const char *const names = dynamic_table(library, DT_STRTAB);

    for (size_t i = 0; i < dynamic_value(library, size_tag) / sizeof(*relocations); i++)
        if (strcmp(names + symbols[ELF64_R_SYM(relocations[i].r_info)].st_name, name) == 0 &&
            !overwrite((const void *)(library->l_addr + relocations[i].r_offset), (uintptr_t)target))
            return false;
    return true;
}

bool rebind_import(const void *inside, const char *name, const void *target)
{
    struct link_map *library;
    Dl_info info;

    return dladdr1(inside, &info, (void **)&library, RTLD_DL_LINKMAP) &&
           rebind_in_table(library, DT_JMPREL, DT_PLTRELSZ, name, target) &&
           rebind_in_table(library, DT_RELA, DT_RELASZ, name, target);
}

bool rebind_export(const void *function, const void *target)
{
    const ElfW(Sym) *symbol = NULL;
    Dl_info info;

    if (!function)
        return true;
    /* A symbol's value is an offset from its library's load address, and may wrap. */
    return dladdr1(function, &info, (void **)&symbol, RTLD_DL_SYMENT) && symbol && info.dli_saddr == function &&
           overwrite(&symbol->st_value, symbol->st_value + ((uintptr_t)target - (uintptr_t)function));
}
