# libpincache-hooks. It has no version script: its symbols must stand in for libc's of any version.
HOOKS_SOURCES := $(wildcard src/hooks/*.c)
HOOKS := $(B)/libpincache-hooks.so

.PHONY: hooks
all: hooks
hooks: $(HOOKS) ## build libpincache-hooks, which is a monitor, and saves KERNEL hits their system call

# No built-ins, or the compiler could turn a wrapper into a call of itself. Always optimised, as blocks.c needs tail calls.
$(call objects,$(HOOKS_SOURCES)): private OBJECT_FLAGS = $(LIBRARY_FLAGS) -fno-builtin -O2
$(call objects,$(HOOKS_SOURCES)) $(HOOKS).$(ABI): private SANITIZER =

$(HOOKS).$(ABI): $(call objects,$(HOOKS_SOURCES))
	$(call say,LD)
	$(LINK) -shared -Wl,-soname,$(@F),-Bsymbolic-functions,-z,nodelete,-z,now $^ -ldl -o $@

$(HOOKS): $(HOOKS).$(ABI)
	ln -sf $(<F) $@

$(TORTURE)/test_validation: $(HOOKS).$(ABI)
