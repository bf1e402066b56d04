#!/bin/bash
# Usage: host.sh BUILD-DIRECTORY
#
# The component and pincache-mpirun as their users meet them, on transports that need no device.
# shellcheck disable=SC2317 # the tests are called by name
source integrations/openmpi/tests/common.sh

source_tree=$PWD
sockets=(-n 2 "${ofi[@]}" --mca btl_ofi_provider_include sockets)

# briefly COMMAND...: run it with the smallest job that still registers memory.
briefly() {
    TEST_THREADS=1 TEST_ROUNDS=1 "$@"
}

# job_on_ucx PROGRAM...: a brief job over UCX, which does not use Open MPI's registration cache.
job_on_ucx() {
    UCX_TLS=self,posix briefly job -n 2 --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any "$@"
}

# pretend NAME OUTPUT: put a program of that name first on PATH. Asked for its version, it prints OUTPUT. Run in any
# other way, it creates the file "launched".
pretend() {
    printf '#!/bin/sh\ncase "$*" in *version) echo "%s" ;; *) touch launched ;; esac\n' "$2" >"$1"
    chmod +x "$1"
    PATH=$PWD:$PATH
}

test_the_module() {
    job -n 1 "$build/integrations/openmpi/test_module"
}

test_grdma_passes_the_tests_of_what_both_promise() {
    launcher=(mpirun)
    job -n 1 "$build/integrations/openmpi/test_module" grdma
}

test_threads_send_put_and_get() {
    moves "${sockets[@]}" -- send put get crowd
    both_ranks_count invalidations
}

test_threads_without_leave_pinned() {
    TEST_ROUNDS=4 job "${sockets[@]}" --mca mpi_leave_pinned 0 "$work/threads" send put get
    [[ $(grep -c 'every byte was right' out) == 3 ]]
}

test_a_job_that_uses_the_cache_hears_nothing_of_it() {
    briefly job "${sockets[@]}" "$work/threads" send
    [[ $(<err) != *pincache* ]]
}

test_netpipe_with_its_integrity_check() {
    PINCACHE_STATS=1 job "${sockets[@]}" NPopenmpi -i -n 4 -u 1100000 -o figures
    grep -q '^ *[0-9]*: *1048577 bytes.*Integrity check passed' out err
    [[ $(cat out err) != *failed* ]]
    both_ranks_hit_more_than_they_miss
}

# Debian's module belongs to Debian's python, which need not be the first on PATH.
test_mpi4py_benchmarks() {
    PINCACHE_STATS=1 job "${sockets[@]}" /usr/bin/python3 -m mpi4py.bench ringtest --size 1048576 --loop 20
    grep -q '^time for 20 loops' out
    both_ranks_hit_more_than_they_miss
    PINCACHE_LOG=off job "${sockets[@]}" /usr/bin/python3 -m mpi4py.bench helloworld
    [[ $(grep -c '^Hello, World' out) == 2 && $(<err) != *pincache* ]]
}

test_a_job_on_ucx_is_told_once_that_the_cache_was_not_used() {
    PINCACHE_STATS=0 job_on_ucx "$work/threads" send
    [[ $(grep -c '^pincache: not used by rank' err) == 1 ]]
    grep -q 'its transport does not use' err
}

# advice PATTERN: set the array $advice to the words of the "not used" message that match.
advice() {
    job_on_ucx "$work/threads" send
    read -ra advice < <(grep '^pincache: not used' err | grep -o -e "$1")
}

# The job gets the suggested options and no others, except a provider that keeps libfabric off the network.
test_the_options_that_a_message_suggests_work() {
    advice '--mca .*'
    unset OMPI_MCA_pml OMPI_MCA_btl
    OMPI_MCA_btl_ofi_provider_include=shm TEST_THREADS=1 TEST_ROUNDS=2 moves -n 2 "${advice[@]}" -- send put get
}

test_the_command_that_a_message_suggests_works() {
    advice 'mpirun pincache-run [A-Z]*'
    launcher=("${advice[0]}")
    PATH=$build:$PATH job_on_ucx "${advice[1]}" "$work/threads" send
    [[ $(<out) == *right* && $(<err) != *'not used'* ]]
}

test_the_make_goals_that_messages_suggest_exist() {
    local goal goals
    goals=$(grep -hoE 'make (setup )?[a-z-]*openmpi' "$source_tree"/integrations/openmpi/{find-openmpi,pincache-mpirun.in})
    make -C "$source_tree" help-all >out
    for goal in ${goals//make/}; do
        grep -q "^  make $goal " out
    done
}

test_ob1_under_pincache_run() {
    launcher=(mpirun)
    TEST_ROUNDS=4 moves "${sockets[@]}" "$build/pincache-run" -- send put get
    both_ranks_count invalidations
    [[ $(grep -c ' hooks=1 monitor=wide ' err) == 2 ]]
}

test_a_message_longer_than_the_limit_arrives() {
    PINCACHE_MAX_BYTES=1M TEST_KIB=2048 TEST_ROUNDS=2 job "${sockets[@]}" "$work/threads" send put get
    [[ $(grep -c 'every byte was right' out) == 3 ]]
}

test_windows_over_all_memory_and_over_none() {
    job -n 2 "${ofi[@]}" --mca btl_ofi_provider_include shm "$work/windows"
    grep -q 'every window worked' out
}

test_a_job_that_registers_nothing_is_told_so() {
    for stats in 1 advice; do
        PINCACHE_STATS=$stats TEST_KIB=1 briefly job "${sockets[@]}" "$work/threads" send
        [[ $(grep -c '^pincache: not used by rank [01]: it registered no memory' err) == 2 ]]
    done
}

# The other node is this one by another name, reached by a shell that starts with no environment, as ssh would.
test_the_component_and_the_settings_reach_other_nodes() {
    # shellcheck disable=SC2016 # for the script to expand
    printf '#!/bin/sh\nshift\ntouch "%s/called"\nexec env -i PATH="$PATH" HOME="$HOME" sh -c "$*"\n' "$PWD" >agent
    chmod +x agent
    OMPI_MCA_plm_rsh_agent=$PWD/agent PRTE_MCA_plm_ssh_agent=$PWD/agent \
        moves --host 127.0.0.2:2 -x FI_SOCKETS_IFACE -x TEST_ROUNDS=1 "${sockets[@]}" -- send
    [[ -e called ]]
}

test_a_component_path_of_the_users_does_not_displace_ours() {
    briefly moves --mca mca_base_component_path SYSTEM_DEFAULT "${sockets[@]}" -- send
}

test_a_bad_setting_stops_the_job() {
    PINCACHE_MAX_BYTES=lots fails PINCACHE_MAX_BYTES job "${sockets[@]}" "$work/threads" send
    [[ $(<out) != *right* ]]
}

test_the_arguments_and_the_exit_status_pass_through() {
    local status=0
    # shellcheck disable=SC2016 # for the rank to expand
    job -n 1 sh -c 'printf "<%s>" "$@"; exit 7' - 'a b' '' '*' || status=$?
    [[ $status == 7 && $(<out) == '<a b><><*>'* ]]
}

test_another_mpi_is_refused() {
    pretend mpirun 'HYDRA build details'
    fails "is not Open MPI's" job -n 1 true
    pretend mpirun 'mpirun (Open MPI) 3.1.6'
    fails 'Open MPI 3.1.6 .* is not supported' job -n 1 true
    pretend mpirun 'mpirun (Open MPI) 4.1.99'
    fails "built for Open MPI $version, but .* is 4.1.99" job -n 1 true
    [[ ! -e launched ]]
}

test_a_component_that_cannot_load_is_refused() {
    cp "$work/pincache-mpirun" .
    launcher=(./pincache-mpirun)
    fails 'cannot read .*mca_rcache_grdma.so' job -n 1 touch launched
    # Make the component need a library that does not exist.
    cp -a "$work/openmpi" .
    sed -i 's/libpincache\.so/libnowhere0.so/' openmpi/mca_rcache_grdma.so
    fails 'Open MPI did not load' job -n 1 touch launched
    grep -q libnowhere0.so err
    [[ ! -e launched ]]
}

test_building_for_another_mpi_is_refused() {
    find_openmpi() { "$source_tree/integrations/openmpi/find-openmpi" "$1" >out 2>err; }
    fails 'there is no no-mpicc' find_openmpi no-mpicc
    pretend mpicc 'gcc: error: unrecognized command-line option'
    fails "is not Open MPI's" find_openmpi mpicc
    pretend mpicc 'mpicc: Open MPI 4.0.3 (Language: C)'
    fails '4.0.3 is not supported' find_openmpi mpicc
    pretend mpicc 'mpicc: Open MPI 5.0.8 (Language: C)'
    fails 'without its internal headers' find_openmpi mpicc
}

test_an_installed_copy_runs_and_can_be_removed() {
    local where=(--silent -C "$source_tree" "DESTDIR=$PWD/a root" PREFIX=/opt/p LIBDIR=/opt/p/lib/deeper)
    make "${where[@]}" install-openmpi >out 2>err
    ln -s "a root/opt/p/bin/pincache-mpirun" link
    launcher=(./link)
    briefly moves "${sockets[@]}" -- send
    make "${where[@]}" uninstall-openmpi >out 2>err
    # The manual belongs to the libraries, which stay.
    [[ $(find 'a root' -name '*mpi*' ! -path '*/share/doc/*') == '' && -e 'a root/opt/p/lib/deeper/libpincache.so' ]]
}

# shellcheck disable=SC2046 # the names have no spaces
run_cases $(compgen -A function test_)
