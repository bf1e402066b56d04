# A program that misuses a pool, with and without ASan, on the ordinary library.
PACKAGES_test-pool-checkers += valgrind

.PHONY: test-pool-checkers
test-pool-checkers: $(B)/tests/misuse $(B)/tests/misuse-asan ## check that ASan and valgrind see misuse of a pool's blocks
	@scripts/quietly 'tests/pool/checkers.sh $(B)'

$(B)/tests/misuse-asan: private CHECKER = -fsanitize=address
$(B)/tests/misuse $(B)/tests/misuse-asan: tests/pool/misuse.c tests/support/null_backend.h $(B)/libpincache.so
	@mkdir -p $(@D)
	$(call say,CC)
	$(LINK) $(LANGUAGE) $(WARNINGS) $(CHECKER) $< -L$(B) -Wl,-rpath,'$$ORIGIN/..' -lpincache -o $@
