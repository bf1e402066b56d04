#!/bin/bash
# Usage: install.sh BUILD-DIRECTORY
#
# What an outside program sees: the exported names, and an installed copy that runs the README's example.
set -euo pipefail

build=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

declared=$(cat include/pincache/*.h | grep -oP '^[a-z].*?\b\Kpincache_\w+(?=\()' | sort)
exported=$(nm --dynamic --defined-only "$build"/libpincache*.so | awk '$2 != "A" && NF == 3 { sub(/@.*/, "", $3); print $3 }' | sort)
diff <(echo "$declared") <(echo "$exported")
echo '[       OK ] test_exactly_the_declared_functions_are_exported'

if readelf --dynamic "$build/libpincache.so" | grep -E 'NEEDED.*(ibverbs|uring)'; then
    exit 1
fi
echo '[       OK ] test_the_core_needs_neither_verbs_nor_io_uring'

make --silent install PREFIX="$work"
export PKG_CONFIG_PATH=$work/lib/pkgconfig
read -ra flags < <(pkg-config --cflags --libs pincache-verbs pincache-uring)
for header in "$work"/include/pincache/*.h; do
    cc -std=c99 -pedantic -Wall -Wextra -Werror -I"$work/include" -fsyntax-only -x c "$header"
done
echo '[       OK ] test_each_header_stands_alone'

# shellcheck disable=SC2016 # the backquotes are Markdown's
sed -n '/^```c$/,/^```$/{/^```/d;p}' README.md >"$work/readme.c"
echo 'int main(void) { return post_write(NULL, NULL, NULL, 0, 0, 0) != -EINVAL; }' >>"$work/readme.c"
cc -Wall -Wextra -Werror "$work/readme.c" "${flags[@]}" -Wl,-rpath,"$work/lib" -o "$work/readme"
"$work/readme"
echo '[       OK ] test_the_readme_example_links_with_an_installed_copy'
