$(B)/tests/test_uring: private TEST_LIBRARIES += -lpincache-uring -luring
