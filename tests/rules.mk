# The tests. Each tests/PART/test_NAME.c becomes $(B)/tests/test_NAME; tests/run says which programs run where.
TEST_SOURCES := $(filter-out $(LEFT_OUT:%=tests/%/%),$(wildcard tests/*/test_*.c))
TEST_PROGRAMS := $(addprefix $(B)/tests/,$(notdir $(TEST_SOURCES:.c=)))
TEST_SUPPORT := $(call objects,$(wildcard tests/support/*.c))
TEST_LIBRARIES = -lpincache
RUN_TESTS = PARTS='$(PARTS)' TEST_LEFT_OUT='$(LEFT_OUT)' tests/run $(B)
TEST_GOALS := test test-host test-guest test-build
$(foreach goal,$(TEST_GOALS),\
    $(eval PACKAGES_$(goal) += libcmocka-dev libjemalloc2 libtcmalloc-minimal4 libmimalloc2.0 libucx0 guest))

.PHONY: $(TEST_GOALS) test-thread test-address
test: test-build ## run all tests: here, and in a QEMU guest with a Soft-RoCE device (PARTS='cache limit' picks some)
	@$(RUN_TESTS) host guest

test-host: test-build ## run only the tests that need no guest
	@$(RUN_TESTS) host

test-guest: test-build ## run only the guest's tests
	@$(RUN_TESTS) guest

# For one make to run them beside other goals. tsan-build comes first, as it builds in the same directory.
PACKAGES_test-thread = $(CLANG_PACKAGES) $(PACKAGES_test)
PACKAGES_test-address = $(PACKAGES_test-thread)
test-thread: tsan-build
test-thread test-address: test-%: | $(filter setup,$(MAKECMDGOALS))
	@$(MAKE) --no-print-directory SANITIZE=$* test

test-build: all $(TEST_PROGRAMS)

$(B)/obj/tests/%.o tidy/tests/%: private OBJECT_FLAGS = -Isrc -Itests -I.
$(foreach source,$(TEST_SOURCES),$(eval $(B)/tests/$(notdir $(source:.c=)): $(call objects,$(source))))

$(TEST_PROGRAMS): $(TEST_SUPPORT) $(LIBRARIES)
	@mkdir -p $(@D)
	$(call say,LD)
	$(LINK) $(filter %.o,$^) -L$(B) -Wl,-rpath,'$$ORIGIN/..' $(TEST_LIBRARIES) -lcmocka -o $@
