$(B)/tests/test_verbs: $(call objects,tools/copy/loopback.c)
$(B)/tests/test_verbs: private TEST_LIBRARIES += -lpincache-verbs -libverbs
