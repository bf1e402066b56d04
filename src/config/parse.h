/* Values as people type them. Case and surrounding blanks do not matter, nor does the locale. */
#ifndef CONFIG_PARSE_H
#define CONFIG_PARSE_H

#include <stdbool.h>
#include <stddef.h>

bool parse_is_blank(const char *text);

/* Move *@text past its leading blanks. Returns where its trailing ones begin. */
const char *parse_trim(const char **text);

/* Whether @text is @word, which is in lower case. */
bool parse_is_word(const char *text, const char *word);

/*
 * "unlimited", which is SIZE_MAX; or a whole number; or a decimal one with K, M, G, T or P, which are powers of 1024,
 * rounded down. A size may go on with B or iB. False, with the result untouched, for all else and for less than 1.
 */
bool parse_size(const char *text, size_t *size);
bool parse_count(const char *text, size_t *count);

/* "unlimited", which is UINT_MAX; or a number with ms, s, min, h or d, or their longer spellings. Otherwise as above.
 */
bool parse_duration(const char *text, unsigned *milliseconds);

/* 1, yes, on or true; or 0, no, off or false. */
bool parse_switch(const char *text, bool *on);

#endif
