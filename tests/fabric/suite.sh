# shellcheck shell=bash disable=SC2154 # tests/run reads this file, and sets the variables

hook=(FI_HOOK=pincache "FI_PROVIDER_PATH=$PWD/$build/libfabric" FI_MR_CACHE_MAX_COUNT=0 FI_MR_CACHE_MONITOR=disabled)

host() {
    try "${hook[@]}" "$tests/test_fabric_hook"
}
