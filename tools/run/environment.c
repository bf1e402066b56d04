#include "environment.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/compiler.h"
#include "config/word.h"

/* The names that were set, each followed by a space. */
static const char *changed = "";

/* One write, since the ranks share stderr. */
__attribute__((format(printf, 1, 0))) static void say(const char *format, va_list arguments)
{
    char line[4096];

    vsnprintf(line, sizeof(line), format, arguments);
    fprintf(stderr, "pincache-run: %s\n", line);
}

void die(int status, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
    exit(status);
}

static bool is_rank_0_or_alone(void)
{
    static const char *const ranks[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"};

    for (size_t i = 0; i < ARRAY_SIZE(ranks); i++) {
        const char *const rank = value_of(ranks[i]);

        if (rank)
            return strcmp(rank, "0") == 0;
    }
    return true;
}

void warn(const char *format, ...)
{
    va_list arguments;

    if (!is_rank_0_or_alone() || is_word(getenv("PINCACHE_LOG"), "off"))
        return;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
}

char *text(const char *format, ...)
{
    /* The strings are chained, so that a leak checker sees that they are kept on purpose. */
    static struct kept {
        struct kept *earlier;
        char string[];
    } *volatile newest;
    va_list arguments;

    va_start(arguments, format);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    struct kept *const kept = malloc(sizeof(*kept) + size);
    if (!kept)
        die(STATUS_FAILED, "out of memory");
    kept->earlier = newest;
    newest = kept;
    va_start(arguments, format);
    vsnprintf(kept->string, size, format, arguments);
    va_end(arguments);
    return kept->string;
}

const char *value_of(const char *name)
{
    const char *const value = getenv(name);

    return value && *value ? value : NULL;
}

bool list_has(const char *list, const char *separators, const char *item)
{
    for (const char *at = list; at && *at; at += strspn(at, separators)) {
        const size_t length = strcspn(at, separators);

        if (length == strlen(item) && memcmp(at, item, length) == 0)
            return true;
        at += length;
    }
    return false;
}

void set(const char *name, const char *value)
{
    if (setenv(name, value, 1))
        die(STATUS_FAILED, "cannot set %s: %m", name);
    if (!list_has(changed, " ", name))
        changed = text("%s%s ", changed, name);
}

void set_default(const char *name, const char *value)
{
    if (!value_of(name))
        set(name, value);
}

bool means_no(const char *value)
{
    static const char *const words[] = {"0", "n", "no", "off", "false"};

    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        if (strcasecmp(value, words[i]) == 0)
            return true;
    return false;
}

void overrule(const char *name, const char *value, const char *stack)
{
    const char *const old = value_of(name);

    if (old && strcmp(old, value) != 0 && !(means_no(old) && means_no(value)))
        warn("overruling %s=%s with %s, so that pincache is the only cache; --skip %s keeps yours", name, old, value,
             stack);
    set(name, value);
}

static void add(const char *name, const char *separators, const char *item, bool in_front)
{
    const char *const old = value_of(name);

    if (!old)
        set(name, item);
    else if (list_has(old, separators, item))
        set(name, text("%s", old)); /* unchanged, but --dry-run must print it */
    else
        set(name, text("%s%c%s", in_front ? item : old, separators[0], in_front ? old : item));
}

void prepend(const char *name, const char *separators, const char *item)
{
    add(name, separators, item, true);
}

void append(const char *name, const char *separators, const char *item)
{
    add(name, separators, item, false);
}

static void print_quoted(const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@^_";

    if (*word && !word[strspn(word, plain)]) {
        fputs(word, stdout);
        return;
    }
    putchar('\'');
    for (const char *at = word; *at; at++) {
        if (*at == '\'')
            fputs("'\\'", stdout);
        putchar(*at);
    }
    putchar('\'');
}

void print_plan(char *const *command)
{
    char *names = text("%s", changed);

    for (const char *name; (name = strsep(&names, " ")) && *name;) {
        const char *const value = value_of(name);

        printf("export %s=", name);
        print_quoted(value ? value : "");
        putchar('\n');
    }
    for (char *const *word = command; *word; word++) {
        print_quoted(*word);
        putchar(word[1] ? ' ' : '\n');
    }
}
