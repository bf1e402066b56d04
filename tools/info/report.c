#include "report.h"

#include <inttypes.h>
#include <pincache/pincache.h>
#include <stdarg.h>
#include <string.h>

enum { TEXT_SIZE = 8192, INDENT = 21, WIDTH = 100 };

static bool as_json;
static unsigned findings, problems;

/* The length of the well-formed UTF-8 character of several bytes at @text, or 0. */
static size_t character_length(const unsigned char *text)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const size_t length = *text >= 0xf8 ? 0 : *text >= 0xf0 ? 4 : *text >= 0xe0 ? 3 : *text >= 0xc0 ? 2 : 0;
    uint32_t code = *text & 0x7fU >> length;

    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    return code < least[length] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) ? 0 : length;
}

/* A setting may hold any bytes. */
static void print_string(const char *string)
{
    putchar('"');
    for (const unsigned char *text = (const unsigned char *)string; *text;) {
        const size_t length = character_length(text);

        if (length)
            fwrite(text, 1, length, stdout);
        else if (*text < ' ' || *text >= 0x80)
            printf("\\u%04x", *text < ' ' ? *text : 0xfffdU);
        else
            printf("%s%c", strchr("\"\\", *text) ? "\\" : "", *text);
        text += length ? length : 1;
    }
    putchar('"');
}

/* From column INDENT, and to the end of a line. */
static void print_wrapped(const char *text)
{
    for (size_t column = INDENT; *text; text += strspn(text, " ")) {
        const size_t length = strcspn(text, " ");

        if (column > INDENT && column + 1 + length > WIDTH) {
            printf("\n%*s", INDENT, "");
            column = INDENT;
        }
        column += (size_t)printf("%s%.*s", column > INDENT ? " " : "", (int)length, text);
        text += length;
    }
    putchar('\n');
}

void report_begin(bool json)
{
    as_json = json;
    if (as_json)
        printf("{\n  \"version\": \"%s\",\n  \"findings\": [", pincache_version());
}

void report_end(void)
{
    if (as_json)
        printf("}\n  ],\n  \"problems\": %u\n}\n", problems);
    else
        printf("\n%u problem%s.\n", problems, problems == 1 ? "" : "s");
}

void report_finding(const char *topic, enum status status, const char *format, ...)
{
    static const char *const names[] = {[STATUS_OK] = "ok", [STATUS_NOTE] = "note", [STATUS_PROBLEM] = "problem"};
    char text[TEXT_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (as_json) {
        printf("%s\n    {\"topic\": \"%s\", \"status\": \"%s\"", findings ? "}," : "", topic, names[status]);
        report_text("summary", text);
    } else {
        printf("%-9s%-*s", names[status], INDENT - 9, topic);
        print_wrapped(text);
    }
    findings++;
    problems += status == STATUS_PROBLEM;
}

void report_remedy(const char *format, ...)
{
    char text[TEXT_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (as_json) {
        report_text("remedy", text);
    } else {
        printf("%*s", INDENT, "remedy: ");
        print_wrapped(text);
    }
}

void report_text(const char *name, const char *value)
{
    if (as_json) {
        printf(", \"%s\": ", name);
        print_string(value);
    }
}

void report_flag(const char *name, bool value)
{
    if (as_json)
        printf(", \"%s\": %s", name, value ? "true" : "false");
}

void report_limit(const char *name, uint64_t value)
{
    if (as_json)
        printf(", \"%s\": %s", name, value == UINT64_MAX ? "null" : count_text(value).text);
}

struct amount_text count_text(uint64_t count)
{
    struct amount_text result = {"unlimited"};

    if (count != UINT64_MAX)
        snprintf(result.text, sizeof(result.text), "%" PRIu64, count);
    return result;
}

struct amount_text bytes_text(uint64_t bytes)
{
    struct amount_text result = {"unlimited"};
    /* Which KiB, MiB or GiB, counting from 1. */
    const int unit = bytes >> 30 ? 3 : bytes >> 20 ? 2 : bytes >> 10 ? 1 : 0;

    if (!unit)
        snprintf(result.text, sizeof(result.text), "%" PRIu64 " B", bytes);
    else if (bytes != UINT64_MAX)
        snprintf(result.text, sizeof(result.text), "%.6g %ciB",
                 (double)(uint64_t)(10 * (double)bytes / (1 << 10 * unit)) / 10, " KMG"[unit]);
    return result;
}
