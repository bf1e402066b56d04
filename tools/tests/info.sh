#!/bin/bash
# Usage: info.sh BUILD-DIRECTORY
#
# pincache-info, on this machine and on stricter ones.
# shellcheck source=packaging/tests/common.sh
. packaging/tests/common.sh

build=$1
info=$build/pincache-info
restricted=$build/tools/restricted

# finds STATUS TOPIC JQ-CONDITION [COMMAND...]: run under COMMAND, pincache-info exits with STATUS, and has a finding on
# TOPIC that meets the condition.
finds() {
    local status=0
    "${@:4}" "$info" --json >"$work/json" 2>"$work/stderr" || status=$?
    ((status == $1)) || fail "status $status under ${*:4}"
    lacks . cat "$work/stderr"
    iconv -f UTF-8 -t UTF-8 "$work/json" >/dev/null
    jq --exit-status "any(.findings[]; .topic == \"$2\" and ($3)) and all(.findings[]; (.status != \"ok\") == has(\"remedy\"))
        and .problems == ([.findings[] | select(.status == \"problem\")] | length)" "$work/json" >/dev/null ||
        fail "no $2 with $3 under ${*:4}:"$'\n'"$(<"$work/json")"
}

test_options() {
    has '^usage: pincache-info' "$info" --help
    has '^pincache-info [0-9]+\.[0-9]+\.[0-9]+$' "$info" --version
    refuses 'unrecognized option' env LC_ALL=C "$info" --jason
    refuses "unexpected argument 'json'" "$info" json
    refuses 'cannot write' sh -c "$info >/dev/full"
}

test_every_topic_is_covered() {
    local topic
    for topic in version settings monitor memory mprotect vector membarrier memlock rdma io_uring; do
        has "^(ok|note|problem) +$topic " "$info"
    done
    finds 0 vector ".path == \"$(grep -owm1 'avx2\|asimd' /proc/cpuinfo | sed s/asimd/neon/ | grep . || echo scalar)\""
}

test_settings() {
    finds 0 settings '.max_bytes == 1572864 and .max_regions == null and .log == "debug" and .stats' \
        env PINCACHE_MAX_BYTES='1.5 MiB' PINCACHE_MAX_REGIONS=unlimited PINCACHE_LOG=Debug PINCACHE_STATS=1
    finds 0 settings '.max_idle_ms == 300000 and .max_device_bytes == 1024 and .check' \
        env PINCACHE_MAX_IDLE='5 min' PINCACHE_MAX_DEVICE_BYTES=1K PINCACHE_CHECK=1
    finds 0 settings '.max_idle_ms == null and .max_device_bytes == null'
    lacks '\(null\)|18446744073709551615|4294967295' env PINCACHE_MAX_{BYTES,REGIONS,IDLE}=unlimited "$info"
    finds 1 variable '.summary | contains("with its unit")' env PINCACHE_MAX_IDLE=5
    finds 0 variable '.summary | contains("cannot be written")' env PINCACHE_STATS_FILE="$work/none/%p"
    finds 0 settings '.stats_file | endswith("trial.%p")' env PINCACHE_STATS_FILE="$work/trial.%p"
    lacks trial ls "$work"
    finds 1 settings '.remedy | contains("LD_PRELOAD=/")' env PINCACHE_MONITOR=hooks
    finds 0 variable '.summary | contains("is wide")' env PINCACHE_MONITOR=wide
    finds 0 settings '.monitor == "off"' env PINCACHE_MONITOR=off
    finds 0 variable '.status == "problem" and (.remedy | contains("PINCACHE_MONITOR"))' env PINCACHE_MONITOR=off
    finds 0 variable '.summary | startswith("PINCACHE_MAXBYTES is not")' env PINCACHE_MAXBYTES=1M
    finds 1 variable '.summary | contains("é\"\\\n\ufffd")' env PINCACHE_MAX_BYTES=$'é"\\\n\xff'
}

test_memlock() {
    finds 0 memlock '.status == "problem" and .soft == 16384 and .hard == 32768 and (.remedy | contains("ulimit -l"))' \
        prlimit --memlock=16384:32768 "$restricted" no-ipc-lock
    finds 0 memlock '.binds and (.remedy | contains("limits.conf"))' prlimit --memlock=0 "$restricted" no-ipc-lock
    finds 0 io_uring '.works | not' prlimit --memlock=0 "$restricted" no-ipc-lock
}

test_a_stricter_kernel() {
    finds 0 monitor '.status == "problem" and (.remedy | contains("seccomp"))' "$restricted" no-userfaultfd
    finds 0 settings '.monitor == "off"' "$restricted" no-userfaultfd
    finds 1 settings '.status == "problem"' env PINCACHE_MONITOR=kernel "$restricted" no-userfaultfd
    finds 0 memory '([.auto[]] | any | not) and .wide.shared and .wide.heap and .hooks.library and
        (.hooks.unreadable | not)' "$restricted" no-userfaultfd
    finds 0 mprotect '.status == "note"' setarch --uname-2.6
    finds 0 membarrier '.status == "note"' "$restricted" no-membarrier
}

test_a_working_monitor() {
    finds 0 monitor '.works' env PINCACHE_MONITOR=off
    finds 0 memory '.auto.heap and .auto.stack and .auto.shared == false and .auto.library == false and
        .auto.unreadable == false and .wide.shared'
    finds 0 debuggers '.remedy | contains("PINCACHE_MONITOR=hooks")'
    finds 0 mappings '.status == "note"' "$restricted" no-procmap-query
    finds 0 hooks '(.in_force | not) and (.remedy | contains("LD_PRELOAD=/"))'
    local hooks
    hooks=$(grep -oP 'LD_PRELOAD=\K[^"]*' "$work/json")
    finds 0 hooks '.status == "ok" and .in_force' env LD_PRELOAD="$hooks"
    finds 0 hooks '.status == "problem" and (.in_force | not)' env LD_PRELOAD="libjemalloc.so.2 $hooks"
}

test_options
test_every_topic_is_covered
test_settings
test_memlock
test_a_stricter_kernel
if grep -q '^ok  *monitor' < <("$info"); then test_a_working_monitor; else echo 'the kernel monitor does not work here'; fi
