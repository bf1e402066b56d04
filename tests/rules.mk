# The tests. tests/run says which programs run where.
TEST_PROGRAMS := $(patsubst %.c,$(B)/%,$(wildcard tests/test_*.c)) $(B)/tests/loader
TEST_SUPPORT := $(call objects,$(wildcard tests/support/*.c))
TEST_LIBRARIES = -lpincache
$(foreach goal,test test-host test-guest test-build,\
    $(eval PACKAGES_$(goal) += libcmocka-dev libjemalloc2 libtcmalloc-minimal4 libmimalloc2.0 libucx0 guest))

.PHONY: test test-host test-guest test-build
test: test-build ## run all tests: here, and in a QEMU guest with a Soft-RoCE device
	@tests/run $(B) host guest

test-host: test-build ## run only the tests that need no guest
	@tests/run $(B) host

test-guest: test-build ## run only the guest's tests
	@tests/run $(B) guest

test-build: all $(TEST_PROGRAMS)

$(B)/obj/tests/test_reach.o: private OBJECT_FLAGS = -Isrc
$(B)/tests/test_memlock: private TEST_LIBRARIES += -lpincache-verbs -libverbs -lpincache-uring -luring
$(B)/tests/test_verbs $(B)/tests/test_memlock: $(call objects,examples/copy/loopback.c)
$(B)/tests/test_verbs: private TEST_LIBRARIES += -lpincache-verbs -libverbs
$(B)/tests/test_hooks: $(B)/libpincache-hooks.so
$(B)/tests/test_hooks: private TEST_LIBRARIES += -Wl,--no-as-needed -lpincache-hooks
$(B)/tests/test_uring: private TEST_LIBRARIES += -lpincache-uring -luring

$(B)/tests/test_%: $(B)/obj/tests/test_%.o $(TEST_SUPPORT) $(LIBRARIES)
	@mkdir -p $(@D)
	$(LINK) $(filter %.o,$^) -L$(B) -Wl,-rpath,'$$ORIGIN/..' $(TEST_LIBRARIES) -lcmocka -o $@

# Not linked with the library, which it loads and unloads itself.
$(B)/tests/loader: $(B)/obj/tests/loader.o $(call objects,tests/support/harness.c tests/support/deny.c) $(LIBRARIES)
	@mkdir -p $(@D)
	$(LINK) $(filter %.o,$^) -lcmocka -ldl -o $@
