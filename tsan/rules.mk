# ThreadSanitizer: no report and no suppression.
PACKAGES_tsan-proofs += $(CLANG_PACKAGES) libcmocka-dev
PACKAGES_tsan += $(CLANG_PACKAGES) $(PACKAGES_test)

.PHONY: tsan tsan-proofs tsan-build
tsan: tsan-proofs ## run all tests, and tsan-proofs, under ThreadSanitizer
	@$(MAKE) --no-print-directory SANITIZE=thread test

tsan-proofs: tsan-build ## run the stress, the interleavings and a user's program under ThreadSanitizer
	@$(SEEDED) TSAN_OPTIONS=halt_on_error=1 scripts/quietly 'tsan/check-user build/thread/tsan/user' \
	    $(TORTURE_TESTS:$(B)/%=build/thread/%) 'build/thread/torture/torture $(SECONDS) $(ROUNDS)' \
	    'build/thread/torture/torture-hooked 2 mock/kernel/*'

ifeq ($(SANITIZE),thread)
tsan-build: stress-build $(B)/tsan/user
else
tsan-build: | $(filter setup,$(MAKECMDGOALS))
	@$(MAKE) --no-print-directory SANITIZE=thread $@
endif

# The manual's recipe, and nothing of this Makefile's.
build/thread/tsan/user: tsan/user.c build/thread/libpincache.so
	@mkdir -p $(@D)
	clang -fsanitize=thread -g -O1 -Iinclude $< -Lbuild/thread -Wl,-rpath,'$(CURDIR)/build/thread' -lpincache -o $@
