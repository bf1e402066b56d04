# Libraries that call libibverbs, under the names by which libpincache-preload tells its callers apart.
CALLERS := $(foreach name,uct_ib verbs-fi unknown hidden deep,$(B)/tests/callers/lib$(name).so)
PRELOAD_TESTS := $(addprefix $(B)/tests/,test_preload test_preload_device test_preload_late)

$(PRELOAD_TESTS): | $(B)/pincache-run $(CALLERS)
$(B)/tests/test_preload: $(B)/tests/libfake-verbs.so $(B)/tests/libearly.so
$(B)/tests/test_preload: private TEST_LIBRARIES += -lpincache-verbs $(LINK_FAKE_VERBS) -learly -libverbs -ldl
$(B)/tests/test_preload_device: $(call objects,tools/copy/loopback.c)
$(B)/tests/test_preload_device: private TEST_LIBRARIES += -libverbs -ldl
$(B)/tests/test_preload_late: private TEST_LIBRARIES += -ldl

$(B)/tests/callers/libhidden.so $(B)/tests/callers/libuct_ib.so: private CALLER_FLAGS = -DWITH_UCX_INSIDE
$(B)/tests/callers/libdeep.so: private CALLER_FLAGS = $(LINK_FAKE_VERBS)
$(CALLERS): tests/preload/caller.c tests/preload/caller.h $(B)/flags | $(B)/tests/libfake-verbs.so
	@mkdir -p $(@D)
	$(call say,CC)
	$(LINK) $(CPPFLAGS) -shared -fPIC -fno-optimize-sibling-calls $< $(CALLER_FLAGS) -libverbs -o $@

$(B)/tests/libearly.so: tests/preload/early.c tests/preload/caller.h $(B)/flags | $(B)/tests/libfake-verbs.so
	$(call say,CC)
	$(LINK) $(CPPFLAGS) -Itests -shared -fPIC $< $(LINK_FAKE_VERBS) -libverbs -o $@
