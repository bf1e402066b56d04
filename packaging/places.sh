#!/bin/bash
# Sourced: where things are installed, from DESTDIR, PREFIX and LIBDIR.
# shellcheck disable=SC2034 # each script uses some of them

umask 022
PREFIX=${PREFIX%/} LIBDIR=${LIBDIR%/}
bin=$DESTDIR$PREFIX/bin
include=$DESTDIR$PREFIX/include/pincache
man=$DESTDIR$PREFIX/share/man/man3
doc=$DESTDIR$PREFIX/share/doc/pincache
lib=$DESTDIR$LIBDIR
cmake=$lib/cmake/pincache

# relative FROM TO: the relative path from one directory to another, so that an installation can be moved as a whole.
relative() {
    realpath --canonicalize-missing --relative-to="$1" "$2"
}

# Whether the dynamic loader searches LIBDIR by default.
loader_searches_libdir() {
    local directory
    while IFS=: read -r directory _; do
        [[ ! $directory -ef $LIBDIR ]] || return 0
    done < <(PATH=$PATH:/sbin ldconfig -NXv 2>/dev/null | grep '^/')
    return 1
}

refresh_loader() {
    if [[ ! $DESTDIR ]] && loader_searches_libdir; then
        PATH=$PATH:/sbin ldconfig || echo "Run ldconfig as root, so that programs see the change." >&2
    fi
}
