URING_TESTS := $(patsubst tests/uring/%.c,$(B)/tests/%,$(wildcard tests/uring/test_*.c))
$(URING_TESTS): private TEST_LIBRARIES += -lpincache-uring -luring

PACKAGES_test-liburing += libcmocka-dev
.PHONY: test-liburing
test-liburing: $(LIBRARIES) $(TEST_SUPPORT) ## run the io_uring tests on conda-forge's current liburing
	@tests/uring/on-current-liburing $(B) $(CC) $(LANGUAGE) $(SANITIZER) -pthread $(CFLAGS) $(TEST_SUPPORT)
