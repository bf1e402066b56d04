# Run "make help" for the targets and the switches.
VERSION := $(shell sed -n 's/^.define PINCACHE_VERSION_STRING "\(.*\)"/\1/p' include/pincache/pincache.h)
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

LIBRARY_FLAGS := -Isrc -DPINCACHE_LIBRARY -Wconversion -fPIC -fvisibility=hidden -fno-plt -fno-semantic-interposition \
    $(if $(filter 1,$(INLINE_RCU)),-D_LGPL_SOURCE)
# nodelete: our threads outlive dlclose. now: the monitor's thread must never wait for the dynamic linker's lock.
SHARED = -shared \
    -Wl,-soname,$(@F),-Bsymbolic-functions,--version-script=src/exports.map,-z,nodelete,-z,now,-rpath,'$$ORIGIN'

# $(call say,STEP) names the file that a recipe makes. V=1 shows the commands instead.
ifeq ($(V),1)
say = @:
else
.SILENT:
say = @$(if $(findstring s,$(firstword -$(MAKEFLAGS))),:,printf '  %-4s %s\n' $(1) $(patsubst tidy/%,%,$(patsubst $(B)/obj/%,%,$@)))
endif

objects = $(patsubst %.c,$(B)/obj/%.o,$(1))
CORE_SOURCES := $(wildcard $(foreach part,base rcu tree monitor config limit cache pool,src/$(part)/*.c))
ALL_BACKENDS := verbs uring fabric
LIBRARY_SOURCES := $(CORE_SOURCES) $(wildcard $(ALL_BACKENDS:%=src/%/*.c))
COPY_SOURCES := $(wildcard tools/copy/*.c)

# $(call declares,HEADER,FUNCTION) is not empty if the header declares it, or setup is about to see to that.
declares = $(or $(filter setup,$(MAKECMDGOALS)),$(shell $(CC) $(CPPFLAGS) $(CFLAGS) -E -include $(1) -x c /dev/null \
    2>/dev/null | grep -ow $(2)))
BACKENDS := $(if $(call declares,infiniband/verbs.h,ibv_reg_mr),verbs) \
    $(if $(call declares,liburing.h,io_uring_register_buffers_sparse),uring) \
    $(if $(call declares,rdma/fi_domain.h,FI_HMEM_SYSTEM),fabric)
ifneq ($(filter-out $(ALL_BACKENDS),$(BACKENDS)),)
$(error BACKENDS may hold verbs, uring and fabric, not "$(filter-out $(ALL_BACKENDS),$(BACKENDS))")
endif
LEFT_OUT := $(filter-out $(BACKENDS),$(ALL_BACKENDS))
NEEDS_verbs := -libverbs -ldl
NEEDS_uring := -luring
# libfabric's calls on a domain are inline, so the backend links with nothing.
NEEDS_fabric :=
NAMES := pincache $(BACKENDS:%=pincache-%)
LIBRARIES := $(NAMES:%=$(B)/lib%.so)
ARCHIVES := $(NAMES:%=$(B)/lib%.a)

# The programs that are installed. Each is linked from OBJECTS_<name>.
PROGRAM_BACKENDS := $(filter verbs uring,$(BACKENDS))
PROGRAMS := pincache-info $(if $(filter verbs uring,$(LEFT_OUT)),,pincache-copy)
OBJECTS_pincache-copy := $(call objects,$(COPY_SOURCES))
# $(call link_program,NAME), which wants an rpath and an output.
link_program = $(CC) $(SANITIZER) -pthread $(CFLAGS) -L$(B) $(LDFLAGS) $(OBJECTS_$(1)) -lpincache \
    $(foreach backend,$(PROGRAM_BACKENDS),-lpincache-$(backend) $(NEEDS_$(backend))) -ldl

# What a missing backend takes with it. A rules.mk may add to it.
NOT_BUILT = $(LEFT_OUT:%=libpincache-%) $(filter-out $(PROGRAMS),pincache-copy)

CLANG_PACKAGES := clang libclang-rt-dev llvm
PEER_PACKAGES := libucx-dev libopenmpi-dev openmpi-bin

.PHONY: all core help help-all setup demo clean FORCE
.DELETE_ON_ERROR:
.SECONDARY:

all: $(LIBRARIES) $(ARCHIVES) $(PROGRAMS:%=$(B)/%) ## build all that is installed, in build/
	@$(if $(LEFT_OUT),echo 'Left out: $(strip $(NOT_BUILT)) (see "Backends" in docs/building.md)')

core: $(B)/libpincache.so $(B)/libpincache.a ## build libpincache alone, which needs only liburcu and ck

# $(call describe,PATTERN): a line for each target that matches, from the comment that follows its prerequisites.
describe = awk -F ':.*\#\# ' 'NF == 2 && $$1 ~ /^($(1))$$/ { printf "  make %-20s %s\n", $$1, $$2 }' \
    $(filter-out %.d,$(MAKEFILE_LIST))

help: ## show the usual targets, and the switches
	@$(foreach target,setup demo demo-mpi all test install uninstall bench clean help-all,$(call describe,$(target));)
	@echo
	@echo '  PREFIX, LIBDIR, DESTDIR   where install puts things'
	@echo "  BACKENDS='verbs uring'    of verbs, uring and fabric, build these; by default, those whose headers are there"
	@echo '  OPENMPI=yes|no            build and install the Open MPI component; by default, if it can be built'
	@echo '  SANITIZE=thread|address   build and test with clang, in build/thread or build/address'
	@echo '  V=1                       show the commands'
	@echo '  INLINE_RCU=1              inline liburcu read sections (LGPL code; see docs/building.md)'

help-all: ## show every target: for the checks, Open MPI and releases too
	@$(call describe,[a-z0-9-]+)

# Each rules.mk adds what its goals need to PACKAGES_<goal>.
SETUP_GOALS = $(or $(filter-out setup,$(MAKECMDGOALS)),test)
setup: ## install the packages that the other goals need, as in: make setup test
	@scripts/setup $(if $(SANITIZE),$(CLANG_PACKAGES)) $(foreach goal,$(SETUP_GOALS),$(PACKAGES_$(goal)))

demo: all $(B)/pincache-copy ## copy a real file through real registrations (FILE= picks it)
	@DEMO_SETUP=$(filter setup,$(MAKECMDGOALS)) scripts/demo $(B)/pincache-copy $(if $(FILE),'$(FILE)')

# Everything that is compiled depends on this file: it changes with the flags, and it waits for setup under make -j.
$(B)/flags: FORCE | $(filter setup,$(MAKECMDGOALS))
	@mkdir -p $(@D)
	@echo '$(COMPILE) $(LIBRARY_FLAGS) $(LDFLAGS)' | cmp -s - $@ || echo '$(COMPILE) $(LIBRARY_FLAGS) $(LDFLAGS)' >$@

$(B)/obj/%.o: %.c $(B)/flags
	@mkdir -p $(@D)
	$(call say,CC)
	$(COMPILE) $(OBJECT_FLAGS) -c $< -o $@

$(call objects,$(LIBRARY_SOURCES)): private OBJECT_FLAGS = $(LIBRARY_FLAGS)

$(B)/libpincache.so.$(ABI): $(call objects,$(CORE_SOURCES)) src/exports.map
	$(call say,LD)
	$(LINK) $(SHARED) $(filter %.o,$^) -lurcu-bp -ldl -o $@

$(foreach backend,$(ALL_BACKENDS),$(eval $(B)/libpincache-$(backend).so.$(ABI) $(B)/obj/pincache-$(backend).o: \
    $(call objects,$(wildcard src/$(backend)/*.c))))
$(B)/obj/pincache.o: $(call objects,$(CORE_SOURCES))

$(ALL_BACKENDS:%=$(B)/libpincache-%.so.$(ABI)): $(B)/libpincache-%.so.$(ABI): $(B)/libpincache.so
	$(call say,LD)
	$(LINK) $(SHARED) $(filter %.o,$^) $(B)/libpincache.so $(NEEDS_$*) -o $@

$(LIBRARIES): %: %.$(ABI)
	ln -sf $(<F) $@

# A static library is one object: its inner names cannot clash with a program's, and no constructor is left behind.
OBJCOPY ?= $(shell $(CC) -print-prog-name=objcopy)
# gcc would keep the link-time optimiser's bytecode, in which objcopy can hide nothing.
MACHINE_CODE = $(if $(filter -flto%,$(CFLAGS)),\
    $(if $(findstring clang,$(shell $(CC) --version)),,-flinker-output=nolto-rel))
$(NAMES:%=$(B)/obj/%.o):
	$(call say,LD)
	$(CC) $(filter-out --coverage -fprofile% -fsanitize%,$(CFLAGS)) $(MACHINE_CODE) -fPIC -r -nostdlib $^ -o $@
	$(OBJCOPY) --wildcard --keep-global-symbol='pincache_*' --localize-symbol='*.*' $@

$(ARCHIVES): $(B)/lib%.a: $(B)/obj/%.o
	$(call say,AR)
	rm -f $@ && $(AR) rcsD $@ $<

$(B)/backends: FORCE
	@mkdir -p $(@D)
	@echo '$(BACKENDS)' | cmp -s - $@ || echo '$(BACKENDS)' >$@

$(B)/pincache-copy: $(OBJECTS_pincache-copy)
$(B)/pincache-copy $(B)/pincache-info: $(LIBRARIES) $(B)/backends
	$(call say,LD)
	$(call link_program,$(@F)) -Wl,-rpath,'$$ORIGIN' -o $@

clean: ## remove all that was built
	rm -rf build

# Outer folders come first, and each depth in the order of the alphabet, so that one may use the variables of another.
include tests/rules.mk bench/rules.mk $(filter-out tests/rules.mk bench/rules.mk build/%,\
    $(sort $(wildcard */rules.mk)) $(sort $(wildcard */*/rules.mk)) $(sort $(wildcard */*/*/rules.mk)))
include scripts/lint.mk
-include $(shell find $(B)/obj -name '*.d' 2>/dev/null)
