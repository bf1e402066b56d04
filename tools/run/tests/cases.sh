# shellcheck shell=bash
# Tests that are shell functions. Each runs in a directory of its own, and fails at its first command that fails.

# has|lacks PATTERN FILE. lacks is a function because set -e ignores a bare "! grep", which could never fail a test.
has() { grep -Eq -- "$1" "$2"; }
lacks() { ! grep -Eq -- "$1" "$2"; }

# run_cases COMMAND...: run each command, split at spaces, and print a line for it. For one that fails, also print the
# ends of its files "out" and "err". TEST_ONLY is a pattern for the commands to run. Call it from the top of the tree.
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
            # A test program that the command runs would apply the pattern to its own tests.
            unset TEST_ONLY
            trap 'echo "failed at line ${BASH_LINENO[0]} or $LINENO: $BASH_COMMAND" >trace' ERR
            "${words[@]}"
        ) </dev/null
        # Not "if (...)", inside which set -e would do nothing.
        status=$?
        if ((status == 0)); then
            echo "ok      $command ($((SECONDS - start)) s)"
            [[ ! -e $directory/out ]] || scripts/list-skips <"$directory/out" || :
        else
            tail -n 200 "$directory"/{out,err,trace} 2>/dev/null
            echo "FAILED  $command"
            failures=$((failures + 1))
        fi
        rm -rf "$directory"
    done
    ((failures == 0))
}
