/* Changes to the environment that the program will get, and pincache-run's messages. A failure ends the process. */
#ifndef RUN_ENVIRONMENT_H
#define RUN_ENVIRONMENT_H

#include <stdbool.h>

/* The statuses of env(1). */
enum { STATUS_FAILED = 125, STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127 };

__attribute__((format(printf, 2, 3))) _Noreturn void die(int status, const char *format, ...);

/* Print a warning, unless PINCACHE_LOG is off. A job may have thousands of ranks, so only rank 0 prints it. */
__attribute__((format(printf, 1, 2))) void warn(const char *format, ...);

/* A new string, which lives until the exec. */
__attribute__((format(printf, 1, 2), returns_nonnull)) char *text(const char *format, ...);

/* The variable's value, or NULL if it is unset or empty. */
const char *value_of(const char *name);

/* Whether @value is one of the words for "off" that the stacks accept. */
bool means_no(const char *value);

/* Whether @item is in @list, which may be NULL, and is split at any of the @separators. */
bool list_has(const char *list, const char *separators, const char *item);

void set(const char *name, const char *value);

/* Set the variable unless the user has set it. */
void set_default(const char *name, const char *value);

/* Set the variable. If the user had set it otherwise, warn, and suggest --skip @stack. */
void overrule(const char *name, const char *value, const char *stack);

/* Add @item to the list in a variable, unless it is there. The first of the @separators joins them. */
void prepend(const char *name, const char *separators, const char *item);
void append(const char *name, const char *separators, const char *item);

/* Print each variable that was set, and then the command, in words that a shell reads back. */
void print_plan(char *const *command);

#endif
