# shellcheck shell=bash
# Tests that are shell functions. Each runs in a directory of its own, and fails at its first command that fails.

# has PATTERN FILE, and its opposite. Under set -e, "! grep" would never fail a test.
has() { grep -Eq -- "$1" "$2"; }
lacks() { ! grep -Eq -- "$1" "$2"; }

# run_cases COMMAND...: each is split at spaces. Print a line for each, and the files "out" and "err" of those that
# fail. TEST_ONLY is a pattern for those to run.
run_cases() {
    local command words directory start status failures=0
    for command in "$@"; do
        # shellcheck disable=SC2053 # it is a pattern
        [[ $command == ${TEST_ONLY:-*} ]] || continue
        read -ra words <<<"$command"
        directory=$(mktemp -d) start=$SECONDS
        chmod 777 "$directory"
        (
            cd "$directory" || exit
            set -eE
            trap 'echo "failed at line ${BASH_LINENO[0]} or $LINENO: $BASH_COMMAND" >trace' ERR
            "${words[@]}"
        ) </dev/null
        # Not "if (...)", inside which set -e would do nothing.
        status=$?
        if ((status == 0)); then
            echo "ok      $command ($((SECONDS - start)) s)"
        else
            tail -n 60 "$directory"/{out,err,trace} 2>/dev/null
            echo "FAILED  $command"
            failures=$((failures + 1))
        fi
        rm -rf "$directory"
    done
    ((failures == 0))
}
