$(B)/tests/test_hooks: $(B)/libpincache-hooks.so
$(B)/tests/test_hooks: private TEST_LIBRARIES += -Wl,--no-as-needed -lpincache-hooks
