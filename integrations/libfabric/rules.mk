# The libfabric hook provider. It calls libfabric only through tables, so one binary serves every version.
FABRIC_HOOK := $(B)/libfabric/libpincache-fi.so
FABRIC_HOOK_SOURCES := $(wildcard integrations/libfabric/*.c)
# The hook is one directory below the libraries, installed as in the build, so the same rpath works in both places.
FABRIC_HOOK_DIRECTORY = $(LIBDIR)/pincache-libfabric
FABRIC_BENCH := $(B)/integrations/libfabric/compare

PACKAGES_libfabric += libfabric-dev
PACKAGES_bench-fabric += libfabric-dev

.PHONY: libfabric bench-fabric install-libfabric uninstall-libfabric
libfabric: $(FABRIC_HOOK) ## build the libfabric hook provider

$(call objects,$(FABRIC_HOOK_SOURCES)) $(FABRIC_HOOK_SOURCES:%=tidy/%): \
    private OBJECT_FLAGS = $(LIBRARY_FLAGS) -Iintegrations

# nodelete: libfabric closes its providers at exit, and a thread's destructor may run later.
$(FABRIC_HOOK): $(call objects,$(FABRIC_HOOK_SOURCES) $(GPU_SOURCES) src/fabric/fabric.c) $(B)/libpincache.so \
    integrations/libfabric/exports.map
	@mkdir -p $(@D)
	$(call say,LD)
	$(LINK) -shared -Wl,--version-script=$(filter %.map,$^),-z,nodelete,-z,now,-rpath,'$$ORIGIN/..' \
	    $(filter %.o,$^) -L$(B) -lpincache -ldl -o $@

install-libfabric: libfabric
	install -D -m 755 -t $(call quote,$(DESTDIR)$(FABRIC_HOOK_DIRECTORY)) $(FABRIC_HOOK)

uninstall: uninstall-libfabric
uninstall-libfabric:
	directory=$(call quote,$(DESTDIR)$(FABRIC_HOOK_DIRECTORY)); rm -f "$$directory/$(notdir $(FABRIC_HOOK))"; \
	    [ ! -d "$$directory" ] || rmdir --ignore-fail-on-non-empty "$$directory"

$(B)/obj/integrations/libfabric/bench/compare.o tidy/integrations/libfabric/bench/compare.c: \
    private OBJECT_FLAGS = -I. -Itests

$(FABRIC_BENCH): $(call objects,integrations/libfabric/bench/compare.c tests/fabric/site.c) $(B)/tests/libfake-verbs.so
	@mkdir -p $(@D)
	$(call say,LD)
	$(LINK) $(filter %.o,$^) $(LINK_FAKE_VERBS) -lfabric -o $@

# One binary measures the system's libfabric, and conda-forge's where micromamba can fetch it.
bench-fabric: $(FABRIC_BENCH) libfabric hooks $(B)/pincache-run ## compare fi_mr_reg with stock libfabric's
	@echo '| libfabric | Buffers | Threads | Stock, ns | pincache, ns | Gain | Target |'
	@echo '| --- | --- | --- | --- | --- | --- | --- |'
	@$(FABRIC_BENCH) $(B)
	@if command -v micromamba >/dev/null; then prefix=$$(tools/run/tests/find-stack mpich) && \
	    LD_LIBRARY_PATH=$$prefix/lib $(FABRIC_BENCH) $(B); fi

# Headers before libfabric 1.17 lack calls that the hook must replace.
ifneq ($(and $(filter fabric,$(BACKENDS)),$(call declares,rdma/fi_domain.h,fi_domain2)),)
all: libfabric
install: install-libfabric
else
NOT_BUILT += libpincache-fi
endif
