#include "config/parse.h"

#include <limits.h>
#include <stdint.h>
#include <string.h>

#include "base/compiler.h"

#define DIGITS "0123456789"

const char *parse_trim(const char **text)
{
    const char *const start = *text = skip_blanks(*text), *end = start + strlen(start);

    while (end > start && strchr(BLANKS, end[-1]))
        end--;
    return end;
}

bool parse_switch(const char *text, bool *on)
{
    static const char *const no_then_yes[] = {"0", "1", "no", "yes", "off", "on", "false", "true"};

    for (size_t i = 0; i < ARRAY_SIZE(no_then_yes); i++) {
        if (is_word(text, no_then_yes[i])) {
            *on = i % 2;
            return true;
        }
    }
    return false;
}

/* The unit_of_*() functions return the factor that the unit at @text stands for, or 0 if they do not know it. */
static size_t unit_of_count(const char *text)
{
    static const char *const prefixes[] = {"", "k", "m", "g", "t", "p"};

    for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
        if (ends_as(text, prefixes[i]))
            return (size_t)1 << 10 * i;
    return 0;
}

static size_t unit_of_size(const char *text)
{
    if (ends_as(text, "b") || ends_as(text, "bytes"))
        return 1;
    if (*text && (ends_as(text + 1, "b") || ends_as(text + 1, "ib")))
        return unit_of_count((const char[]){*text, 0});
    return unit_of_count(text);
}

static size_t unit_of_duration(const char *text)
{
    static const struct {
        size_t milliseconds;
        const char *spellings[5];
    } units[] = {
        {1, {"ms", "msec", "msecs", "millisecond", "milliseconds"}},
        {1000, {"s", "sec", "secs", "second", "seconds"}},
        {60000, {"m", "min", "mins", "minute", "minutes"}},
        {3600000, {"h", "hr", "hrs", "hour", "hours"}},
        {86400000, {"d", "day", "days"}},
    };

    for (size_t i = 0; i < ARRAY_SIZE(units); i++)
        for (size_t j = 0; j < ARRAY_SIZE(units[i].spellings) && units[i].spellings[j]; j++)
            if (ends_as(text, units[i].spellings[j]))
                return units[i].milliseconds;
    return 0;
}

static bool parse_amount(const char *text, size_t (*unit_of)(const char *text), size_t *result)
{
    if (is_word(text, "unlimited")) {
        *result = SIZE_MAX;
        return true;
    }

    const char *const whole = skip_blanks(text), *const point = whole + strspn(whole, DIGITS);
    const char *const fraction = point + (*point == '.'), *const end = fraction + strspn(fraction, DIGITS);
    const size_t unit = unit_of(skip_blanks(end));
    size_t amount = 0, part = 0;

    /* A point needs digits after it. In the smallest unit it is refused, as "1.000" could mean one or a thousand. */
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
    return parse_amount(text, unit_of_size, size);
}

bool parse_count(const char *text, size_t *count)
{
    return parse_amount(text, unit_of_count, count);
}

bool parse_duration(const char *text, unsigned *milliseconds)
{
    size_t amount = UINT_MAX;

    if (!is_word(text, "unlimited") && (!parse_amount(text, unit_of_duration, &amount) || amount >= UINT_MAX))
        return false;
    *milliseconds = (unsigned)amount;
    return true;
}
