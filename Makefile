# Run "make help" for the targets and the switches.
VERSION := 0.1.0
ABI := 0
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib

ifeq ($(SANITIZE),)
B := build
else ifneq ($(filter thread address,$(SANITIZE)),)
B := build/$(SANITIZE)
CC := clang
SANITIZER := -fsanitize=$(SANITIZE) -fno-omit-frame-pointer
else
$(error SANITIZE must be thread or address, not "$(SANITIZE)")
endif

CFLAGS ?= -O2 -g
LANGUAGE := -std=gnu11 -D_GNU_SOURCE -Iinclude
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(SANITIZER) -pthread $(CPPFLAGS) $(CFLAGS) -MMD -MP
LINK = $(CC) $(SANITIZER) -pthread $(CFLAGS) $(LDFLAGS)

LIBRARY_FLAGS := -Isrc -Wconversion -fPIC -fvisibility=hidden -fno-plt -fno-semantic-interposition $(if $(filter 1,$(INLINE_RCU)),-D_LGPL_SOURCE)
# nodelete: our threads outlive dlclose. now: the monitor's thread must never wait for the dynamic linker's lock.
SHARED = -shared -Wl,-soname,$(@F),-Bsymbolic-functions,--version-script=src/exports.map,-z,nodelete,-z,now,-rpath,'$$ORIGIN'

objects = $(patsubst %.c,$(B)/obj/%.o,$(1))
CORE_SOURCES := $(wildcard src/rcu/*.c src/tree/*.c src/monitor/*.c src/cache/*.c src/pool/*.c)
LIBRARY_SOURCES := $(CORE_SOURCES) src/verbs/verbs.c src/uring/uring.c
NAMES := pincache pincache-verbs pincache-uring
LIBRARIES := $(NAMES:%=$(B)/lib%.so)
COPY_SOURCES := examples/copy.c $(wildcard examples/copy/*.c)

CLANG_PACKAGES := clang libclang-rt-dev llvm
PEER_PACKAGES := libucx-dev libopenmpi-dev openmpi-bin

.PHONY: all core help setup demo install clean FORCE
.DELETE_ON_ERROR:
.SECONDARY:

all: $(LIBRARIES) $(B)/pincache-copy ## build the libraries and pincache-copy
core: $(B)/libpincache.so ## build libpincache alone, which needs only liburcu and ck

help: ## show this list
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' $(filter-out %.d,$(MAKEFILE_LIST))
	@echo
	@echo '  SANITIZE=thread|address   build and test with clang, in build/thread or build/address'
	@echo '  INLINE_RCU=1              inline liburcu read sections (LGPL code; see docs/building.md)'
	@echo '  PREFIX=, LIBDIR=, DESTDIR=   where install puts things'

# Each rules.mk adds what its goals need to PACKAGES_<goal>.
SETUP_GOALS = $(or $(filter-out setup,$(MAKECMDGOALS)),test)
setup: ## install the packages that the other goals named with it need
	@scripts/setup $(if $(SANITIZE),$(CLANG_PACKAGES)) $(foreach goal,$(SETUP_GOALS),$(PACKAGES_$(goal)))

demo: all ## copy a real file through real registrations (FILE= picks it)
	@DEMO_SETUP=$(filter setup,$(MAKECMDGOALS)) scripts/demo $(B)/pincache-copy $(if $(FILE),'$(FILE)')

# Everything that is compiled depends on this file: it changes with the flags, and it waits for setup under make -j.
$(B)/flags: FORCE | $(filter setup,$(MAKECMDGOALS))
	@mkdir -p $(@D)
	@echo '$(COMPILE) $(LIBRARY_FLAGS) $(LDFLAGS)' | cmp -s - $@ || echo '$(COMPILE) $(LIBRARY_FLAGS) $(LDFLAGS)' >$@

$(B)/obj/%.o: %.c $(B)/flags
	@mkdir -p $(@D)
	$(COMPILE) $(OBJECT_FLAGS) -c $< -o $@

$(call objects,$(LIBRARY_SOURCES)): private OBJECT_FLAGS = $(LIBRARY_FLAGS)

$(B)/libpincache.so.$(ABI): $(call objects,$(CORE_SOURCES)) src/exports.map
	$(LINK) $(SHARED) $(filter %.o,$^) -lurcu-bp -o $@

$(B)/libpincache-verbs.so.$(ABI): $(call objects,src/verbs/verbs.c) $(B)/libpincache.so
	$(LINK) $(SHARED) $< -L$(B) -lpincache -libverbs -o $@

$(B)/libpincache-uring.so.$(ABI): $(call objects,src/uring/uring.c) $(B)/libpincache.so
	$(LINK) $(SHARED) $< -L$(B) -lpincache -luring -o $@

$(LIBRARIES): %: %.$(ABI)
	ln -sf $(<F) $@

$(B)/pincache-copy: $(call objects,$(COPY_SOURCES)) $(LIBRARIES)
	$(LINK) $(filter %.o,$^) -L$(B) -Wl,-rpath,'$$ORIGIN' $(NAMES:%=-l%) -libverbs -luring -o $@

install: $(LIBRARIES) ## install the libraries, headers and pkg-config files
	install -d '$(DESTDIR)$(PREFIX)/include/pincache' '$(DESTDIR)$(LIBDIR)/pkgconfig'
	install -m 644 include/pincache/*.h '$(DESTDIR)$(PREFIX)/include/pincache'
	set -e; for name in $(NAMES); do \
	    install -m 755 $(B)/lib$$name.so.$(ABI) '$(DESTDIR)$(LIBDIR)'; \
	    ln -sf lib$$name.so.$(ABI) '$(DESTDIR)$(LIBDIR)'/lib$$name.so; \
	    case $$name in *-verbs) needs='pincache libibverbs';; *-uring) needs='pincache liburing';; *) needs=;; esac; \
	    printf '%s\n' "Name: $$name" 'Description: A cache of memory registrations' 'Version: $(VERSION)' \
	        "Requires: $$needs" 'Cflags: -I$(PREFIX)/include' "Libs: -L$(LIBDIR) -l$$name" \
	        >'$(DESTDIR)$(LIBDIR)'/pkgconfig/$$name.pc; \
	done

clean: ## remove all that was built
	rm -rf build

include tests/rules.mk bench/rules.mk $(filter-out tests/% bench/%,$(wildcard */rules.mk)) $(wildcard */*/rules.mk)
include scripts/lint.mk
-include $(shell find $(B)/obj -name '*.d' 2>/dev/null)
