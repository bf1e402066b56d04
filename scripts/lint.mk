# Formatting, static analysis and the type check.
SOURCE_DIRECTORIES := .ci $(filter-out build/ docs/,$(wildcard */))
C_FILES := $(shell find $(SOURCE_DIRECTORIES) -name '*.[ch]')
SCRIPTS = $(shell grep -rlE -m1 '^.(!/bin/(ba)?sh| shellcheck shell=)' $(SOURCE_DIRECTORIES))
# A file that needs flags of its own sets OBJECT_FLAGS on tidy/<file>, as on its object.
TIDY_TARGETS := $(addprefix tidy/,$(filter %.c,$(C_FILES)))
PACKAGES_lint += libcmocka-dev clang clang-format clang-tidy shellcheck $(PEER_PACKAGES)
PACKAGES_format += clang-format
LINTERS := lint-format lint-types lint-orders lint-scripts $(TIDY_TARGETS)

.PHONY: lint format $(LINTERS)
lint: $(LINTERS) ## run clang-format, clang-tidy, shellcheck and the type check
format $(LINTERS): | $(filter setup,$(MAKECMDGOALS))

format: ## reformat the C code
	clang-format -i $(C_FILES)

lint-format:
	clang-format --dry-run --Werror $(C_FILES)

lint-types:
	set -e; for compiler in gcc clang; do for inline in '' -D_LGPL_SOURCE; do \
	    $$compiler $(LANGUAGE) -Isrc $$inline $(WARNINGS) -Wconversion -Werror -fsyntax-only \
	        $(LIBRARY_SOURCES) $(HOOKS_SOURCES); \
	done; done

# An atomic call without _explicit states no order, and clang knows the plain accesses that imply one.
lint-orders:
	! grep -nE '\batomic_(load|store|exchange|fetch_[a-z]+|compare_exchange_(weak|strong))\(' $(C_FILES)
	clang $(LANGUAGE) -Isrc -Werror=atomic-implicit-seq-cst -fsyntax-only \
	    $(LIBRARY_SOURCES) $(HOOKS_SOURCES) $(COPY_SOURCES)

lint-scripts:
	shellcheck $(SCRIPTS)

$(TIDY_TARGETS): tidy/%:
	clang-tidy --quiet $* -- $(LANGUAGE) -Isrc $(WARNINGS) -Werror -fno-caret-diagnostics $(OBJECT_FLAGS)
