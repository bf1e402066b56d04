# shellcheck shell=bash disable=SC2154 # tests/run reads this file, and sets the variables
# TEST_FABRIC_PATH is the folder of another libfabric, for the same programs to load.

fabric=(${TEST_FABRIC_PATH:+"LD_LIBRARY_PATH=$TEST_FABRIC_PATH"} 'FI_PROVIDER=verbs,shm,tcp')
# The hook's folder comes last, as when it is appended to the user's.
hook=("${fabric[@]}" FI_HOOK=pincache "FI_PROVIDER_PATH=/nonexistent:$PWD/$build/libfabric" FI_MR_CACHE_MAX_COUNT=0
    FI_MR_CACHE_MONITOR=disabled)
# libfabric's default monitor patches the same calls as a sanitizer does.
[[ ! $sanitized ]] || fabric+=(FI_MR_CACHE_MONITOR=disabled)

host() {
    try "${fabric[@]}" "$tests/test_fabric"
    try "${fabric[@]}" FI_TCP_IFACE=lo "$tests/test_fabric_data" backend 'tcp;ofi_rxm' 127.0.0.1
    try "${hook[@]}" "$tests/test_fabric_hook"
    try "$tests/test_fabric_mock" "$build/libfabric/libpincache-fi.so"
    # Below and above one of libfabric's own hooks, which wrap every object.
    try "${hook[@]}" 'FI_HOOK=pincache;noop' 'TEST_ONLY=test_all_three_calls*' "$tests/test_fabric_hook"
    try "${hook[@]}" 'FI_HOOK=noop;pincache' 'TEST_ONLY=test_all_three_calls*' "$tests/test_fabric_hook"
    [[ $sanitized ]] || try "${hook[@]}" TEST_HOOKS=1 "LD_PRELOAD=$PWD/$build/libpincache-hooks.so" "$tests/test_fabric_hook"
}

guest() {
    local small=(FI_UNIVERSE_SIZE=2 FI_OFI_RXM_MSG_RX_SIZE=16 FI_OFI_RXM_MSG_TX_SIZE=16 FI_OFI_RXM_BUFFER_SIZE=1024
        FI_VERBS_USE_DMABUF=0)
    [[ $sanitized ]] || try "${fabric[@]}" "${small[@]}" "$tests/test_fabric_data" backend 'verbs;ofi_rxm'
    try "${hook[@]}" "${small[@]}" "$tests/test_fabric_data" hook 'verbs;ofi_rxm'
}
