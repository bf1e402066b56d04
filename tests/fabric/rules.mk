FABRIC_TESTS := $(addprefix $(B)/tests/,$(notdir $(basename $(wildcard tests/fabric/test_*.c))))

$(foreach goal,$(TEST_GOALS) test-fabric-conda,$(eval PACKAGES_$(goal) += libfabric-dev libcmocka-dev))

$(FABRIC_TESTS): $(call objects,tests/fabric/site.c) $(B)/tests/libfake-verbs.so $(FABRIC_HOOK) $(FAKE_CUDA)
$(FABRIC_TESTS): private TEST_LIBRARIES += -lpincache-fabric -lfabric -ldl
$(B)/tests/test_fabric $(B)/tests/test_fabric_hook: private TEST_LIBRARIES += $(LINK_FAKE_VERBS)
$(B)/tests/test_fabric_mock: private TEST_LIBRARIES += $(FAKE_CUDA) -Wl,-rpath,$(abspath $(dir $(FAKE_CUDA)))

.PHONY: test-fabric-conda
test-fabric-conda: $(FABRIC_TESTS) hooks ## run the same libfabric test programs on conda-forge's libfabric 2.6
	@prefix=$$(tools/run/tests/find-stack mpich) && TEST_FABRIC_PATH=$$prefix/lib PARTS=fabric tests/run $(B) host
