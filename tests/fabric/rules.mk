FABRIC_TESTS := $(addprefix $(B)/tests/,$(notdir $(basename $(wildcard tests/fabric/test_*.c))))

$(foreach goal,$(TEST_GOALS),$(eval PACKAGES_$(goal) += libfabric-dev))

$(FABRIC_TESTS): $(call objects,tests/fabric/site.c) $(B)/tests/libfake-verbs.so $(B)/libfabric/libpincache-fi.so
$(FABRIC_TESTS): private TEST_LIBRARIES += -lpincache-fabric -lfabric -ldl
$(B)/tests/test_fabric_hook: private TEST_LIBRARIES += $(LINK_FAKE_VERBS)
