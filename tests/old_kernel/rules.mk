PACKAGES_test-old-kernel += $(PACKAGES_test)

.PHONY: test-old-kernel
test-old-kernel: test-build $(TORTURE)/torture-hooked ## run some tests in a guest on Linux 5.10, with no kernel monitor
	@$(RUN_TESTS) old-guest

$(B)/tests/test_old_kernel: $(B)/libpincache-hooks.so
$(B)/tests/test_old_kernel: private TEST_LIBRARIES += -Wl,--no-as-needed -lpincache-hooks
