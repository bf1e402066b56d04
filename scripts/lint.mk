# Formatting, static analysis and the type check.
SOURCE_DIRECTORIES := .ci $(filter-out build/ docs/,$(wildcard */))
C_FILES := $(shell find $(SOURCE_DIRECTORIES) -name '*.[ch]')
CXX_FILES := $(shell find $(SOURCE_DIRECTORIES) -name '*.[ch]pp' -o -name '*.cc')
SCRIPTS = $(shell grep -rlE -m1 '^.(!/bin/(ba)?sh| shellcheck shell=)' $(SOURCE_DIRECTORIES))
# A file that needs flags of its own sets OBJECT_FLAGS on tidy/<file>, as on its object. One that cannot be
# compiled here is added to UNTIDY_FILES.
TIDY_TARGETS := $(addprefix tidy/,$(filter-out $(UNTIDY_FILES),$(filter %.c,$(C_FILES))))
PACKAGES_lint += libcmocka-dev clang clang-format clang-tidy shellcheck $(PEER_PACKAGES)
PACKAGES_format += clang-format
LINTERS := lint-format lint-types lint-orders lint-cycles lint-links lint-scripts $(TIDY_TARGETS)

.PHONY: lint format $(LINTERS)
lint: $(LINTERS) ## run clang-format, clang-tidy, shellcheck, and check types, cycles and links
format $(LINTERS): | $(filter setup,$(MAKECMDGOALS))

format: ## reformat the C and C++ code
	clang-format -i $(C_FILES) $(CXX_FILES)

lint-format:
	clang-format --dry-run --Werror $(C_FILES) $(CXX_FILES)

lint-types:
	set -e; for compiler in gcc clang; do for inline in '' -D_LGPL_SOURCE; do \
	    $$compiler $(LANGUAGE) -Isrc $$inline $(WARNINGS) -Wconversion -Werror -fsyntax-only \
	        $(LIBRARY_SOURCES) $(HOOKS_SOURCES); \
	done; done

# Every atomic access must state its order. grep finds the calls without _explicit, and clang the plain accesses.
lint-orders:
	! grep -nE '\batomic_(load|store|exchange|fetch_[a-z]+|compare_exchange_(weak|strong))\(' $(C_FILES)
	clang $(LANGUAGE) -Isrc -Werror=atomic-implicit-seq-cst -fsyntax-only \
	    $(LIBRARY_SOURCES) $(HOOKS_SOURCES) $(COPY_SOURCES)

# Each library is checked by itself, because the hooks and the preloaded library define names that the others take from
# libc and libibverbs.
CYCLE_GROUPS := core hooks $(ALL_BACKENDS) $(patsubst %/,%,$(wildcard integrations/*/))
cycle_objects = $(call objects,$(if $(filter core,$(1)),$(CORE_SOURCES),$(wildcard src/$(1)/*.c $(1)/*.c)))
lint-cycles: $(foreach group,$(CYCLE_GROUPS),$(call cycle_objects,$(group)))
	$(foreach group,$(CYCLE_GROUPS),scripts/find-cycles $(call cycle_objects,$(group)) &&) :

lint-links:
	scripts/find-broken-links *.md docs/*.md

lint-scripts:
	shellcheck $(SCRIPTS)
	$(foreach script,$(shell grep -rl -m1 '^.!/usr/bin/perl' $(SOURCE_DIRECTORIES)),perl -wc $(script) 2>&1 | \
	    { ! grep -v 'syntax OK'; } &&) :

$(TIDY_TARGETS): tidy/%:
	$(call say,TIDY)
	clang-tidy --quiet $* -- $(LANGUAGE) -Isrc $(WARNINGS) -Werror -fno-caret-diagnostics $(OBJECT_FLAGS)
