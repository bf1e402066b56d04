#include "config/stats_path.h"

#include <errno.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/compiler.h"
#include "base/log.h"
#include "config/json.h"
#include "config/parse.h"

/* Append what %@letter stands for. Returns false if it stands for nothing. */
static bool append_field(struct json_text *path, char letter)
{
    struct utsname system = {0};

    if (letter == 'h' && uname(&system) == 0)
        json_append(path, "%s", system.nodename);
    else if (letter == 'p')
        json_append(path, "%d", getpid());
    else if (letter == 'r')
        json_append(path, "%d", MAX(log_rank(), 0));
    else if (letter == '%')
        json_append(path, "%%");
    else
        return false;
    return true;
}

int stats_path_expand(const char *pattern, char buffer[PATH_MAX])
{
    const char *const end = parse_trim(&pattern);
    struct json_text *const path = &(struct json_text){buffer, PATH_MAX, 0};

    *buffer = 0;
    if (*pattern != '/' && getcwd(path->buffer, path->size)) {
        path->length = strlen(path->buffer);
        json_append(path, "/");
    }
    for (const char *at = pattern; at < end; at++)
        if (*at == '%' && append_field(path, at[1]))
            at++;
        else
            json_append_byte(path, *at);
    return path->length + 1 < path->size ? 0 : -ENAMETOOLONG;
}
