/* A pull parser for JSON. After an error every call does nothing, so a caller checks `failed` once, at the end. */
#ifndef INFO_JSON_READER_H
#define INFO_JSON_READER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct json_reader {
    const char *at; /* in a text that ends with a NUL */
    bool failed;
    bool first; /* an object or array has just been entered */
};

/* @bracket is '{' or '['. */
void json_enter(struct json_reader *reader, char bracket);

/* Each returns true if a value follows, which the caller must read or skip, and false after the closing bracket. */
bool json_next_member(struct json_reader *reader, char *name, size_t size);
bool json_next_element(struct json_reader *reader);

/* Pass over @word, such as null or true, if it comes next. */
bool json_accept(struct json_reader *reader, const char *word);

/* What does not fit is dropped. Control characters become '?', as the string will be shown on a terminal. */
void json_read_string(struct json_reader *reader, char *string, size_t size);

/* A whole number that is not negative. */
uint64_t json_read_number(struct json_reader *reader);

void json_skip_value(struct json_reader *reader);

#endif
