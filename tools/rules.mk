# pincache-info. It reads settings and mappings with the library's own code, and checks the backends that were built.
INFO_SOURCES := $(wildcard tools/info/*.c)
OBJECTS_pincache-info := $(call objects,$(filter-out $(LEFT_OUT:%=tools/info/%.c),$(INFO_SOURCES)) \
    $(patsubst %,src/config/%.c,advice environment hotspots json parse snapshot) src/base/log.c src/monitor/maps.c)
PACKAGES_test-info += jq libcmocka-dev libjemalloc2

$(call objects,$(INFO_SOURCES)) $(INFO_SOURCES:%=tidy/%): private OBJECT_FLAGS = -Isrc -Wconversion \
    -DSONAME_SUFFIX='".so.$(ABI)"'
$(B)/pincache-info: $(OBJECTS_pincache-info)

.PHONY: test-info
test-info: all $(B)/tools/restricted
	@scripts/quietly 'tools/tests/info.sh $(B)'
	@scripts/quietly 'tools/tests/report.sh $(B)'

# For tools/tests/rdma.sh, which runs in the guest of "make test".
test-build: $(B)/tools/restricted

$(B)/obj/tools/tests/restricted.o tidy/tools/tests/restricted.c: private OBJECT_FLAGS = -Itests
$(B)/tools/restricted: $(call objects,tools/tests/restricted.c tests/support/harness.c tests/support/deny.c)
	@mkdir -p $(@D)
	$(call say,LD)
	$(LINK) $^ -lcmocka -o $@
