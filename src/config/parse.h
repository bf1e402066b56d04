/* Values as people type them. Case and surrounding blanks do not matter, nor does the locale. */
#ifndef CONFIG_PARSE_H
#define CONFIG_PARSE_H

#include <stdbool.h>
#include <stddef.h>

#include "config/word.h"

/* Move *@text past its leading blanks. Returns where its trailing blanks begin. */
const char *parse_trim(const char **text);

/*
 * These accept "unlimited", which is SIZE_MAX, or a number with an optional K, M, G, T or P (powers of 1024). With such
 * a letter the number may have a fraction, and the result is rounded down. A size may also end in B, iB or "bytes".
 * For any other text, or a result below 1, they return false and leave the result untouched.
 */
bool parse_size(const char *text, size_t *size);
bool parse_count(const char *text, size_t *count);

/* The same for a time. "unlimited" is UINT_MAX, and a number needs its unit: ms, s, min, h, d or another spelling. */
bool parse_duration(const char *text, unsigned *milliseconds);

/* 1, yes, on or true; or 0, no, off or false. */
bool parse_switch(const char *text, bool *on);

#endif
