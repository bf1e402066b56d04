$(B)/tests/test_memlock: $(call objects,tools/copy/loopback.c)
$(B)/tests/test_memlock: private TEST_LIBRARIES += -lpincache-verbs -libverbs -lpincache-uring -luring
