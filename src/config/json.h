/* Writing JSON into a buffer, with no allocation and whatever the locale. */
#ifndef CONFIG_JSON_H
#define CONFIG_JSON_H

#include <stddef.h>
#include <stdint.h>

/* Escaping makes a string at most this many times longer, not counting its quotes. */
enum { JSON_EXPANSION = 6 };

/* Each append leaves a NUL at the end, and drops what does not fit. The caller sizes the buffer for the worst case. */
struct json_text {
    char *buffer;
    size_t size, length;
};

__attribute__((format(printf, 2, 3))) void json_append(struct json_text *text, const char *format, ...);

static inline void json_append_byte(struct json_text *text, char byte)
{
    if (text->length + 1 < text->size)
        text->buffer[text->length++] = byte;
    text->buffer[text->length] = 0;
}

/* Append @string in quotes. It may hold any bytes: those that are not UTF-8 become U+FFFD. */
void json_append_string(struct json_text *text, const char *string);

#endif
