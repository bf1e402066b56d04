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

void finding(const char *topic, enum status status, const char *format, ...)
{
    static const char *const names[] = {[STATUS_OK] = "ok", [STATUS_NOTE] = "note", [STATUS_PROBLEM] = "problem"};
    char text[TEXT_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (as_json) {
        printf("%s\n    {\"topic\": \"%s\", \"status\": \"%s\"", findings ? "}," : "", topic, names[status]);
        finding_text("summary", text);
    } else {
        printf("%-9s%-*s", names[status], FINDING_INDENT - 9, topic);
        print_wrapped(text, FINDING_INDENT);
    }
    findings++;
    problems += status == STATUS_PROBLEM;
}

void finding_remedy(const char *format, ...)
{
    char text[TEXT_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (as_json) {
        finding_text("remedy", text);
    } else {
        printf("%*s", FINDING_INDENT, "remedy: ");
        print_wrapped(text, FINDING_INDENT);
    }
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
