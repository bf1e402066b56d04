# The fake RDMA device; see fake_verbs.h. To link with it, depend on $(B)/tests/libfake-verbs.so and put
# $(LINK_FAKE_VERBS) before -libverbs.
FAKE_VERBS_OBJECTS := $(call objects,$(addprefix tests/fake_verbs/,device.c node.c regions.c))
LINK_FAKE_VERBS = -L$(B)/tests -Wl,-rpath,$(abspath $(B)/tests) \
    -Wl,--push-state,--no-as-needed -lfake-verbs -Wl,--pop-state

test-build: $(B)/tests/libfake-verbs.so

$(FAKE_VERBS_OBJECTS): private OBJECT_FLAGS = -fPIC -fsemantic-interposition
$(B)/tests/libfake-verbs.so: $(FAKE_VERBS_OBJECTS) tests/fake_verbs/versions.map
	@mkdir -p $(@D)
	$(call say,LD)
	$(LINK) -shared -Wl,-soname,$(@F),--version-script=tests/fake_verbs/versions.map $(filter %.o,$^) -libverbs -o $@
