#!/bin/bash
# Usage: archive.sh SOURCE-ARCHIVE
#
# Install as a packager would: from the source archive, with a compiler and flags of their own, through DESTDIR.
# shellcheck source=packaging/tests/common.sh
. packaging/tests/common.sh

archive=$(realpath "$1")
name=$(basename "$archive" .tar.gz)
tar -xf "$archive" -C "$work"
cd "$work/$name"
stage="$work/a stage" prefix=$work/usr libdir=$work/usr/lib/multi-arch
places=(DESTDIR="$stage" PREFIX="$prefix" LIBDIR="$libdir")

# shellcheck disable=SC2016 # it is a script
printf '#!/bin/sh\nexec cc -gno-record-gcc-switches -Wl,--build-id=0xcccccccc "$@"\n' >"$work/their-cc"
chmod +x "$work/their-cc"
flags=(CC="$work/their-cc" CFLAGS='-O1 -frecord-gcc-switches -Werror' LDFLAGS='-Wl,--hash-style=sysv')

test_the_archive_makes_itself_again() {
    SOURCE_DATE_EPOCH=$(stat --format=%Y Makefile) make dist
    cmp "$archive" "build/$name.tar.gz"
}

test_bad_switches_are_refused() {
    refuses 'PREFIX must be an absolute path' make install PREFIX=here
    refuses 'LIBDIR must be an absolute path' make uninstall LIBDIR=lib64
    refuses 'BACKENDS may hold' make BACKENDS=ucx
    refuses 'OPENMPI must be yes or no' make install OPENMPI=maybe "${places[@]}"
}

test_the_core_needs_no_backend() {
    mkdir -p "$work"/missing/{infiniband,rdma}
    echo '#error "not installed"' | tee "$work"/missing/{infiniband/verbs,liburing,rdma/fi_domain}.h >/dev/null
    CPATH=$work/missing has 'Left out: libpincache-verbs libpincache-uring libpincache-fabric pincache-copy' \
        make install "${flags[@]}" PREFIX="$work/core" MPICC=none
    lacks 'verbs|uring|fabric|preload|mpi|copy' find "$work/core"/{bin,lib,include} -printf '%f\n'
    lacks 'ibverbs|uring|fabric|mpi' readelf --dynamic "$work/core"/{lib/libpincache.so,bin/pincache-info}
    has 'rdma .*built without' "$work/core/bin/pincache-info"
}

test_destdir_holds_all_and_is_named_nowhere() {
    (umask 077 && make install "${flags[@]}" "${places[@]}")
    [[ ! -e $prefix ]]
    ! grep -rlF "$stage" "$stage" || fail 'DESTDIR is in these files'
    lacks . find "$stage" ! -perm -444
    cp -a "$stage$prefix" "$prefix"
}

test_the_flags_are_honoured() {
    local file
    for file in "$libdir"/libpincache*.so "$prefix"/bin/pincache-{info,copy,run} "$libdir"/pincache-libfabric/*.so; do
        has 'Build ID: cccccccc' readelf --notes "$file"
        has ' -O1' readelf --string-dump=.GCC.command.line "$file"
        has '\(HASH\)' readelf --dynamic "$file"
    done
    has 'soname: \[libpincache\.so\.[0-9]+\]' readelf --dynamic "$libdir/libpincache.so"
}

test_uninstall_removes_its_files_and_no_others() {
    local theirs=("$stage$prefix"/{bin/pincache-mine,include/pincache/mine.h,share/man/man3/pincache_mine.3})
    touch "${theirs[@]}"
    make clean
    make uninstall "${places[@]}"
    diff <(printf '%s\n' "${theirs[@]}" | sort) <(find "$stage" ! -type d | sort)
}

test_the_archive_makes_itself_again
test_bad_switches_are_refused
test_the_core_needs_no_backend
test_destdir_holds_all_and_is_named_nowhere
test_the_flags_are_honoured
test_uninstall_removes_its_files_and_no_others
cd "$work"
rm -r "$name" "$stage"
use_installation "$prefix" "$libdir"
