#include "findings.h"

#include <pincache/pincache.h>
#include <stdarg.h>

static bool as_json;
static unsigned findings, problems;

void findings_begin(bool json)
{
    as_json = json;
    if (as_json)
        printf("{\n  \"version\": \"%s\",\n  \"findings\": [", pincache_version());
}

bool findings_are_json(void)
{
    return as_json;
}

void findings_end(void)
{
    if (as_json)
        printf("}\n  ],\n  \"problems\": %u\n}\n", problems);
    else
        printf("\n%u problem%s.\n", problems, plural(problems, "s"));
}

/* Print a text as the JSON member @name, or else as the rest of the current line. */
__attribute__((format(printf, 2, 0))) static void print_text(const char *name, const char *format, va_list arguments)
{
    char text[TEXT_BYTES];

    vsnprintf(text, sizeof(text), format, arguments);
    if (as_json)
        finding_text(name, text);
    else
        print_wrapped(text, FINDING_INDENT);
}

void finding(const char *topic, enum status status, const char *format, ...)
{
    static const char *const names[] = {[STATUS_OK] = "ok", [STATUS_NOTE] = "note", [STATUS_PROBLEM] = "problem"};
    va_list arguments;

    if (as_json)
        printf("%s\n    {\"topic\": \"%s\", \"status\": \"%s\"", findings ? "}," : "", topic, names[status]);
    else
        printf("%-9s%-*s", names[status], FINDING_INDENT - 9, topic);
    va_start(arguments, format);
    print_text("summary", format, arguments);
    va_end(arguments);
    findings++;
    problems += status == STATUS_PROBLEM;
}

void finding_remedy(const char *format, ...)
{
    va_list arguments;

    if (!as_json)
        printf("%*s", FINDING_INDENT, "remedy: ");
    va_start(arguments, format);
    print_text("remedy", format, arguments);
    va_end(arguments);
}

void finding_text(const char *name, const char *value)
{
    if (as_json) {
        printf(", \"%s\": ", name);
        print_json_string(value);
    }
}

void finding_flag(const char *name, bool value)
{
    if (as_json)
        printf(", \"%s\": %s", name, value ? "true" : "false");
}

void finding_limit(const char *name, uint64_t value)
{
    if (as_json)
        printf(", \"%s\": %s", name, value == UINT64_MAX ? "null" : log_count(value).text);
}
