#include "config/json.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void json_append(struct json_text *text, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text->buffer + text->length, text->size - text->length, format, arguments);
    va_end(arguments);
    text->length += strlen(text->buffer + text->length);
}

/* The length of the multi-byte UTF-8 character at @bytes, or 0 if it is ASCII or malformed. */
static int character_length(const unsigned char *bytes)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const int length = *bytes >= 0xf8 ? 0 : *bytes >= 0xf0 ? 4 : *bytes >= 0xe0 ? 3 : *bytes >= 0xc0 ? 2 : 0;
    uint32_t code = *bytes & 0x7fU >> length;

    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    return code < least[length] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) ? 0 : length;
}

void json_append_string(struct json_text *text, const char *string)
{
    json_append(text, "\"");
    for (const unsigned char *bytes = (const unsigned char *)string; *bytes;) {
        const int length = character_length(bytes);

        if (length)
            json_append(text, "%.*s", length, (const char *)bytes);
        else if (*bytes < ' ' || *bytes >= 0x80)
            json_append(text, "\\u%04x", *bytes < ' ' ? *bytes : 0xfffdU);
        else if (*bytes == '"' || *bytes == '\\')
            json_append(text, "\\%c", *bytes);
        else
            json_append_byte(text, (char)*bytes);
        bytes += length ? length : 1;
    }
    json_append(text, "\"");
}
