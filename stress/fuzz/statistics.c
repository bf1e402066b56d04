/*
 * Lines of a statistics file. The parser and the advice must get through any bytes without a fault, and a line that the
 * library writes must read back the same.
 */
#include "../../tools/info/line.h"
#include "config/advice.h"
#include "fuzz.h"

static void check_advice(const char *trouble, const char *remedy)
{
    EXPECT(strstr(trouble, "because") && *remedy && !strchr(trouble, '\n'));
}

static void read_anything(const char *text)
{
    struct snapshot snapshot;
    struct totals totals = {0};

    if (line_parse(&text, &snapshot) != LINE_OURS)
        return;
    totals_add(&totals, &snapshot);
    advice_summary(&totals.stats);
    advice_give(&totals, check_advice);
}

/* Write a line that has every member, with @name for each string, and read it back. */
static void write_and_read(const char *name)
{
    struct snapshot written = {.line = 1, .hotspots.used = SNAPSHOT_HOTSPOTS}, read;
    char line[SNAPSHOT_LINE_BYTES];
    const char *text = line;

    memset(&written.stats.max_bytes, 0xee, sizeof(written.stats) - offsetof(struct pincache_stats, max_bytes));
    snprintf(written.host, sizeof(written.host), "%s", name);
    memcpy(written.name, written.host, sizeof(written.name));
    memcpy(written.backend, written.host, sizeof(written.backend));
    for (size_t i = 0; i < SNAPSHOT_HOTSPOTS; i++)
        snprintf(written.hotspots.entries[i].name, HOTSPOT_NAME_BYTES, "%s", name);
    snapshot_format(&written, &(struct json_text){line, sizeof(line), 0});

    EXPECT(!strstr(line + 1, SNAPSHOT_OPENING) && line_parse(&text, &read) == LINE_OURS && strcmp(text, "\n") == 0);
    for (const struct stats_member *member = stats_members; member->name; member++)
        EXPECT(stats_member_get(&read.stats, member) == stats_member_get(&written.stats, member));
    for (size_t i = 0; written.host[i] >= ' ' && written.host[i] <= '~'; i++)
        EXPECT(read.host[i] == written.host[i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *const text = strndup((const char *)data, size);

    EXPECT(text);
    read_anything(text);
    write_and_read(text);
    free(text);
    return 0;
}
