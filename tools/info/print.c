#include "print.h"

#include <stdio.h>
#include <string.h>

#include "config/json.h"

enum { WIDTH = 100 };

void print_wrapped(const char *text, int indent)
{
    for (int column = indent; *text; text += strspn(text, " ")) {
        const int length = (int)strcspn(text, " ");

        if (column > indent && column + 1 + length > WIDTH) {
            printf("\n%*s", indent, "");
            column = indent;
        }
        column += printf("%s%.*s", column > indent ? " " : "", length, text);
        text += length;
    }
    putchar('\n');
}

void print_json_string(const char *string)
{
    char quoted[JSON_EXPANSION * TEXT_BYTES];

    json_append_string(&(struct json_text){quoted, sizeof(quoted), 0}, string);
    fputs(quoted, stdout);
}

struct size_text bytes_text(uint64_t bytes)
{
    struct size_text result = log_size(bytes);
    /* Which of KiB, MiB or GiB, counting from 1. */
    const int unit = bytes >> 30 ? 3 : bytes >> 20 ? 2 : bytes >> 10 ? 1 : 0;

    if (unit && bytes != UINT64_MAX)
        snprintf(result.text, sizeof(result.text), "%.12g %ciB",
                 (double)(uint64_t)(10 * (double)bytes / (1 << 10 * unit)) / 10, " KMG"[unit]);
    return result;
}
