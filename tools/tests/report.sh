#!/bin/bash
# Usage: report.sh BUILD-DIRECTORY
#
# pincache-info --report. Every later release must read format-1.jsonl, so never change that file.
# shellcheck source=packaging/tests/common.sh
. packaging/tests/common.sh

report=("$1/pincache-info" --report)
job=tools/tests/format-1.jsonl
"${report[@]}" "$job" >"$work/expected"

# gives_the_same STDERR-PATTERN FILE...: the report is that of the job, and stderr matches, or is empty for ''.
gives_the_same() {
    "${report[@]}" "${@:2}" 2>"$work/stderr" | diff "$work/expected" -
    if [[ $1 ]]; then has "$1" cat "$work/stderr"; else lacks . cat "$work/stderr"; fi
}

test_format_1_adds_up() {
    has '^4 caches in 3 processes: 90.0% of 100000 acquires hit, and registration took 1.8 s\.$' cat "$work/expected"
    has '^1 cache had no final line' cat "$work/expected"
    has '^  rank 1 \(pid 4101 on node1\): 68.9% of 29000 ' grep -m1 ' rank ' "$work/expected"
    has '1.8 s +9000 +shared +/dev/shm/fenêtre$' cat "$work/expected"
    "${report[@]}" --json "$job" | jq --exit-status '.hits == 90080 and .misses == 920 and .uncached == 9000 and
        [.processes[].rank] == [1, 2, 0] and [.mappings[].count] == [9000, 920] and
        (.advice[0].remedy | contains("PINCACHE_MONITOR=wide")) and
        (.advice[1] | (.summary | startswith("in rank 2 ")) and (.remedy | contains("PINCACHE_MAX_BYTES")))' >/dev/null
    # Evictions far below every limit come from a flush.
    lacks MAX_BYTES "${report[@]}" - < <(grep '"rank":2' "$job" | jq --compact-output '.max_bytes = null')
    has '^Nothing needs a remedy' "${report[@]}" - < <(grep '"rank":0' "$job")
}

test_what_editors_and_tools_do_to_a_file_changes_nothing() {
    gives_the_same '' <(printf '\xef\xbb\xbf' && sed 's/$/\r\n \r/' "$job")
    gives_the_same '' <(tac "$job" | tr '\n' '\r')
    gives_the_same '' <(jq --compact-output --sort-keys --ascii-output '.later = {a: [1.5e3, null]}' "$job")
    gives_the_same '' <(head -3 "$job") <(tail -n +4 "$job") "$job"
    gives_the_same 'has no whole line' "$job" /dev/null <(head -c 5 "$job") <(head -c 300 "$job")
}

test_half_a_line_loses_no_other() {
    gives_the_same ':8: skipped a line that is cut short' <(cat "$job" && head -c 500 "$job")
    gives_the_same ':7: skipped a line' <(head -6 "$job" && head -c 40 "$job" && tail -1 "$job")
    gives_the_same '' <(head -6 "$job" && head -c 100 /dev/zero && tail -1 "$job")
}

test_a_file_that_is_not_ours_is_named_and_the_rest_is_reported() {
    local file
    echo '{"format":1,"hits":5}' >"$work/other.json"
    for file in "$work/other.json" README.md /bin/sh; do
        refuses "$file is not a statistics file" "${report[@]}" "$file" "$job"
        refuses '^4 caches in 3 processes: 90.0%' "${report[@]}" "$file" "$job"
    done
    refuses 'cannot read .*/none: No such' env LC_ALL=C "${report[@]}" "$work/none"
    refuses 'cannot read .*: Is a directory' env LC_ALL=C "${report[@]}" "$work"
    refuses 'is UTF-16' "${report[@]}" <(iconv -f UTF-8 -t UTF-16 "$job")
    refuses '7 lines of a later format' "${report[@]}" <(sed 's/"format":1/"format":2/' "$job")
    refuses 'needs the files' "${report[@]}"
}

test_format_1_adds_up
test_what_editors_and_tools_do_to_a_file_changes_nothing
test_half_a_line_loses_no_other
test_a_file_that_is_not_ours_is_named_and_the_rest_is_reported
