#include "config/parse.h"

#include <stdint.h>
#include <string.h>

#define DIGITS "0123456789"

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t\r\n\v\f");
}

static int lower(char letter)
{
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

bool parse_is_blank(const char *text)
{
    return !*skip_blanks(text);
}

/* Whether @text starts with @word and has only blanks after it. */
static bool ends_as(const char *text, const char *word)
{
    for (; *word; text++, word++)
        if (lower(*text) != *word)
            return false;
    return parse_is_blank(text);
}

bool parse_is_word(const char *text, const char *word)
{
    return ends_as(skip_blanks(text), word);
}

/* What the unit at @text multiplies by, or 0 if it is none. */
static size_t unit_of(const char *text, bool bytes)
{
    static const char prefixes[] = "kmgtp";

    if (parse_is_blank(text) || (bytes && (ends_as(text, "b") || ends_as(text, "bytes"))))
        return 1;
    const char *const prefix = strchr(prefixes, lower(*text++));
    if (prefix && (parse_is_blank(text) || (bytes && (ends_as(text, "b") || ends_as(text, "ib")))))
        return (size_t)1 << 10 * (prefix - prefixes + 1);
    return 0;
}

static bool parse_amount(const char *text, bool bytes, size_t *result)
{
    if (parse_is_word(text, "unlimited")) {
        *result = SIZE_MAX;
        return true;
    }

    const char *const whole = skip_blanks(text), *const point = whole + strspn(whole, DIGITS);
    const char *const fraction = point + (*point == '.'), *const end = fraction + strspn(fraction, DIGITS);
    const size_t unit = unit_of(skip_blanks(end), bytes);
    size_t amount = 0, part = 0;

    /* Without a unit, 1.000 may be one or a thousand. */
    if (!unit || (*point == '.' && (unit == 1 || fraction == end)))
        return false;
    for (const char *digit = whole; digit < point; digit++)
        if (__builtin_mul_overflow(amount, 10, &amount) || __builtin_add_overflow(amount, *digit - '0', &amount))
            return false;
    for (const char *digit = end; digit > fraction; digit--)
        part = (part + (size_t)(digit[-1] - '0') * unit) / 10;
    if (__builtin_mul_overflow(amount, unit, &amount) || __builtin_add_overflow(amount, part, &amount) || !amount)
        return false;
    *result = amount;
    return true;
}

bool parse_size(const char *text, size_t *size)
{
    return parse_amount(text, true, size);
}

bool parse_count(const char *text, size_t *count)
{
    return parse_amount(text, false, count);
}
