/*
 * The PINCACHE_* variables. Any environment must be read without a fault, and each size and time must agree with a
 * second parser, which is built on regular expressions.
 */
#include <errno.h>
#include <regex.h>
#include <unistd.h>

#include "config/environment.h"
#include "config/parse.h"
#include "fuzz.h"

enum { MAX_VARIABLES = 16, UNTOUCHED = 12345 };

#define BLANKS "[ \t\r\n\v\f]*"
#define NUMBER "^" BLANKS "([0-9]*)(\\.([0-9]+))?" BLANKS

static unsigned messages;

static void count_message(const char *message)
{
    EXPECT(strstr(message, "PINCACHE_") == message);
    messages++;
}

/* Multiply @digits by @unit, by long multiplication, and drop the last @decimals digits. 0 if that is too large. */
static size_t scale(char *digits, size_t count, size_t decimals, size_t unit)
{
    unsigned __int128 carried = 0;

    for (size_t i = count; i--;) {
        carried += (unsigned __int128)(digits[i] - '0') * unit;
        digits[i] = (char)('0' + (int)(carried % 10));
        carried /= 10;
    }
    for (size_t i = 0; i < count - decimals && carried <= SIZE_MAX; i++)
        carried = carried * 10 + (unsigned)(digits[i] - '0');
    return carried <= SIZE_MAX ? (size_t)carried : 0;
}

static size_t binary_unit(const char *unit)
{
    static const char prefixes[] = " kmgtp";

    return unit ? (size_t)1 << 10 * (strchr(prefixes, *unit | ' ') - prefixes) : 1;
}

static size_t time_unit(const char *unit)
{
    EXPECT(unit);
    if (strncasecmp(unit, "ms", 2) == 0 || strncasecmp(unit, "mil", 3) == 0)
        return 1;
    const int letter = *unit | ' ';
    return letter == 's' ? 1000 : letter == 'm' ? 60000 : letter == 'h' ? 3600000 : 86400000;
}

/* What @text means by the manual, or 0. */
static size_t meaning(const char *text, const regex_t *grammar, size_t (*unit_at)(const char *unit),
                      const regex_t *unlimited)
{
    enum { WHOLE = 1, FRACTION = 3, UNIT = 5, GROUPS };
    regmatch_t group[GROUPS];
    char *digits;

    if (regexec(unlimited, text, 0, NULL, 0) == 0)
        return SIZE_MAX;
    if (regexec(grammar, text, GROUPS, group, 0))
        return 0;
    const int whole = group[WHOLE].rm_eo - group[WHOLE].rm_so, decimals = group[FRACTION].rm_eo - group[FRACTION].rm_so;
    const size_t unit = unit_at(group[UNIT].rm_so < 0 ? NULL : text + group[UNIT].rm_so);
    if (decimals && unit == 1)
        return 0;
    EXPECT(asprintf(&digits, "%.*s%.*s", whole, text + group[WHOLE].rm_so, decimals,
                    decimals ? text + group[FRACTION].rm_so : "") >= 0);
    const size_t amount = scale(digits, strlen(digits), (size_t)decimals, unit);
    free(digits);
    return amount;
}

static void compare(bool (*parse)(const char *text, size_t *amount), const char *text, size_t expected)
{
    size_t amount = UNTOUCHED;

    EXPECT(parse(text, &amount) == (expected != 0));
    EXPECT(amount == (expected ? expected : UNTOUCHED));
}

static void read_amounts(const char *text)
{
    static regex_t size, count, duration, unlimited;
    static bool compiled;

    if (!compiled) {
        EXPECT(regcomp(&size, NUMBER "(b|bytes|([kmgtp])(b|ib)?)?" BLANKS "$", REG_EXTENDED | REG_ICASE) == 0);
        EXPECT(regcomp(&count, NUMBER "(([kmgtp]))?" BLANKS "$", REG_EXTENDED | REG_ICASE) == 0);
        EXPECT(regcomp(&unlimited, "^" BLANKS "unlimited" BLANKS "$", REG_EXTENDED | REG_ICASE) == 0);
        EXPECT(regcomp(&duration,
                       NUMBER
                       "((ms|msecs?|milliseconds?|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?))" BLANKS "$",
                       REG_EXTENDED | REG_ICASE) == 0);
        compiled = true;
    }
    compare(parse_size, text, meaning(text, &size, binary_unit, &unlimited));
    compare(parse_count, text, meaning(text, &count, binary_unit, &unlimited));

    const size_t time = meaning(text, &duration, time_unit, &unlimited);
    const size_t valid = regexec(&unlimited, text, 0, NULL, 0) == 0 ? UINT_MAX : time < UINT_MAX ? time : 0;
    unsigned milliseconds = 0;
    EXPECT(parse_duration(text, &milliseconds) == (valid != 0) && milliseconds == valid);
}

static void read_environment(char **variables)
{
    char **const own = environ;
    struct environment environment;

    messages = 0;
    environ = variables;
    const int error = environment_parse(&environment, count_message);
    environ = own;
    EXPECT(error == 0 || (error == -EINVAL && messages));
    EXPECT(environment.monitor != PINCACHE_MONITOR_HOST && environment.log <= LOG_LEVEL_DEBUG);

    char path[PATH_MAX];
    if (environment.stats_file && stats_path_expand(environment.stats_file, path) == 0)
        EXPECT(*path == '/');
}

/* The input is variables, with a semicolon between them. Each is its own allocation, so that ASan sees an overrun. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *const text = strndup((const char *)data, size), *rest = text, *variables[MAX_VARIABLES + 1] = {0};

    for (size_t i = 0; rest && i < MAX_VARIABLES; i++) {
        variables[i] = strdup(strsep(&rest, ";"));
        EXPECT(variables[i]);
        read_amounts(strchr(variables[i], '=') ? strchr(variables[i], '=') + 1 : variables[i]);
    }
    read_environment(variables);
    for (size_t i = 0; variables[i]; i++)
        free(variables[i]);
    free(text);
    return 0;
}
