# The tests. Each tests/PART/test_NAME.c becomes $(B)/tests/test_NAME; tests/run says which programs run where.
TEST_SOURCES := $(wildcard tests/*/test_*.c)
TEST_PROGRAMS := $(addprefix $(B)/tests/,$(notdir $(TEST_SOURCES:.c=)))
TEST_SUPPORT := $(call objects,$(wildcard tests/support/*.c))
TEST_LIBRARIES = -lpincache
TEST_GOALS := test test-host test-guest test-build
$(foreach goal,$(TEST_GOALS),\
    $(eval PACKAGES_$(goal) += libcmocka-dev libjemalloc2 libtcmalloc-minimal4 libmimalloc2.0 libucx0 guest))

.PHONY: $(TEST_GOALS)
test: test-build ## run all tests: here, and in a QEMU guest with a Soft-RoCE device (PARTS='cache limit' picks some)
	@PARTS='$(PARTS)' tests/run $(B) host guest

test-host: test-build ## run only the tests that need no guest
	@PARTS='$(PARTS)' tests/run $(B) host

test-guest: test-build ## run only the guest's tests
	@PARTS='$(PARTS)' tests/run $(B) guest

test-build: all $(TEST_PROGRAMS)

$(B)/obj/tests/%.o tidy/tests/%: private OBJECT_FLAGS = -Isrc -Itests -I.
$(foreach source,$(TEST_SOURCES),$(eval $(B)/tests/$(notdir $(source:.c=)): $(call objects,$(source))))

$(TEST_PROGRAMS): $(TEST_SUPPORT) $(LIBRARIES)
	@mkdir -p $(@D)
	$(call say,LD)
	$(LINK) $(filter %.o,$^) -L$(B) -Wl,-rpath,'$$ORIGIN/..' $(TEST_LIBRARIES) -lcmocka -o $@
