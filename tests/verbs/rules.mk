$(B)/tests/test_verbs: $(call objects,tools/copy/loopback.c)
$(B)/tests/test_verbs: private TEST_LIBRARIES += -lpincache-verbs -libverbs

ON_FAKE_VERBS := $(addprefix $(B)/tests/test_verbs_,fake fork dmabuf)
$(ON_FAKE_VERBS): $(B)/tests/libfake-verbs.so
$(ON_FAKE_VERBS): private TEST_LIBRARIES += -lpincache-verbs $(LINK_FAKE_VERBS) -libverbs

# The program loads this library first, so libpincache-verbs gets it too.
OLD_VERBS := $(B)/tests/old-verbs/libibverbs.so.1
$(B)/tests/test_verbs_old: $(OLD_VERBS)
$(B)/tests/test_verbs_old: private TEST_LIBRARIES += -lpincache-verbs $(OLD_VERBS) -Wl,-rpath,'$$ORIGIN/old-verbs'
$(B)/obj/tests/verbs/old/library.o: private OBJECT_FLAGS = -fPIC
$(OLD_VERBS): $(call objects,tests/verbs/old/library.c tests/fake_verbs/device.c tests/fake_verbs/regions.c) \
    tests/verbs/old/versions.map
	@mkdir -p $(@D)
	$(call say,LD)
	$(LINK) -shared -Wl,-soname,$(@F),--version-script=$(filter %.map,$^) $(filter %.o,$^) -o $@
