/*
 * Comparing a setting with a word. Case and surrounding blanks do not matter, nor does the locale.
 *
 * It is all inline, so that the integrations and pincache-run read a variable just as the library does.
 */
#ifndef CONFIG_WORD_H
#define CONFIG_WORD_H

#include <stdbool.h>
#include <string.h>

#define BLANKS " \t\r\n\v\f"

static inline const char *skip_blanks(const char *text)
{
    return text + strspn(text, BLANKS);
}

/* Whether @text starts with @word, which is in lower case, and has only blanks after it. */
static inline bool ends_as(const char *text, const char *word)
{
    for (; *word; text++, word++)
        if ((*text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text) != *word)
            return false;
    return !*skip_blanks(text);
}

/* Whether @text is @word, which is in lower case. NULL, as for a variable that is not set, counts as "". */
static inline bool is_word(const char *text, const char *word)
{
    return ends_as(skip_blanks(text ? text : ""), word);
}

#endif
