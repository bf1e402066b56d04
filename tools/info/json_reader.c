#include "json_reader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "config/json.h"

enum { MAX_DEPTH = 32 };

/* The next character that is not a blank, or 0. */
static char peek(struct json_reader *reader)
{
    if (reader->failed)
        return 0;
    reader->at += strspn(reader->at, " \t\r\n");
    return *reader->at;
}

bool json_accept(struct json_reader *reader, const char *word)
{
    if (!peek(reader) || strncmp(reader->at, word, strlen(word)) != 0)
        return false;
    reader->at += strlen(word);
    return true;
}

static void expect(struct json_reader *reader, const char *word)
{
    if (!json_accept(reader, word))
        reader->failed = true;
}

void json_enter(struct json_reader *reader, char bracket)
{
    expect(reader, (const char[]){bracket, 0});
    reader->first = true;
}

static bool next_before(struct json_reader *reader, const char *closing)
{
    const bool first = reader->first;

    reader->first = false;
    if (json_accept(reader, closing))
        return false;
    if (!first)
        expect(reader, ",");
    return !reader->failed;
}

bool json_next_element(struct json_reader *reader)
{
    return next_before(reader, "]");
}

bool json_next_member(struct json_reader *reader, char *name, size_t size)
{
    if (!next_before(reader, "}"))
        return false;
    json_read_string(reader, name, size);
    expect(reader, ":");
    return !reader->failed;
}

/* The code unit of a \uXXXX that comes next, or -1. */
static long read_code_unit(struct json_reader *reader)
{
    char digits[5] = "";

    if (strncmp(reader->at, "\\u", 2) != 0 || strspn(reader->at + 2, "0123456789abcdefABCDEF") < 4)
        return -1;
    memcpy(digits, reader->at + 2, 4);
    reader->at += 6;
    return strtol(digits, NULL, 16);
}

/* The character that an escape stands for. */
static long read_escape(struct json_reader *reader)
{
    const long code = read_code_unit(reader);

    if (code >= 0xd800 && code < 0xdc00) {
        const long low = read_code_unit(reader);

        return low >= 0xdc00 && low < 0xe000 ? 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00) : '?';
    }
    if (code >= 0)
        return code;
    const char letter = reader->at[1];
    reader->failed = !letter || !strchr("\"\\/bfnrt", letter);
    reader->at += reader->failed ? 0 : 2;
    return strchr("bfnrt", letter) ? '?' : letter;
}

static void append_utf8(struct json_text *text, long code)
{
    static const int leads[] = {0, 0xc0, 0xe0, 0xf0};
    int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

    json_append(text, "%c", code < ' ' ? '?' : leads[following] | (int)(code >> 6 * following));
    while (following--)
        json_append(text, "%c", 0x80 | (int)(code >> 6 * following & 0x3f));
}

void json_read_string(struct json_reader *reader, char *string, size_t size)
{
    struct json_text text = {string, size, 0};

    *string = 0;
    expect(reader, "\"");
    while (!reader->failed && *reader->at != '"') {
        if ((unsigned char)*reader->at < ' ') {
            reader->failed = true;
        } else if (*reader->at == '\\') {
            append_utf8(&text, read_escape(reader));
        } else {
            json_append_byte(&text, *reader->at++);
        }
    }
    expect(reader, "\"");
}

uint64_t json_read_number(struct json_reader *reader)
{
    const char digit = peek(reader);
    char *end;

    if (digit < '0' || digit > '9') {
        reader->failed = true;
        return 0;
    }
    errno = 0;
    const uint64_t number = strtoull(reader->at, &end, 10);
    reader->at = end;
    reader->failed = errno != 0;
    return number;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most MAX_DEPTH deep */
static void skip(struct json_reader *reader, unsigned depth)
{
    const char start = peek(reader);
    char ignored;

    if (!start || depth == MAX_DEPTH) {
        reader->failed = true;
    } else if (start == '"') {
        json_read_string(reader, &ignored, 1);
    } else if (start == '{' || start == '[') {
        json_enter(reader, start);
        while (start == '{' ? json_next_member(reader, &ignored, 1) : json_next_element(reader))
            skip(reader, depth + 1);
    } else if (!json_accept(reader, "null") && !json_accept(reader, "true") && !json_accept(reader, "false")) {
        const size_t length = strspn(reader->at, "0123456789+-.eE");

        reader->at += length;
        reader->failed = !length;
    }
}

void json_skip_value(struct json_reader *reader)
{
    skip(reader, 0);
}
