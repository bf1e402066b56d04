# The examples. pincache-copy is part of "all", so its rule is in the Makefile.
.PHONY: examples
examples: $(B)/examples/progress_thread ## build the other programs of examples/

$(B)/examples/progress_thread: $(call objects,examples/progress_thread.c tools/copy/loopback.c) $(LIBRARIES)
	@mkdir -p $(@D)
	$(LINK) $(filter %.o,$^) -L$(B) -Wl,-rpath,'$$ORIGIN/..' -lpincache-verbs -lpincache -libverbs -o $@
