# ThreadSanitizer: no report and no suppression.
PACKAGES_tsan-proofs += $(CLANG_PACKAGES) libcmocka-dev
PACKAGES_tsan-ordinary += $(CLANG_PACKAGES)
PACKAGES_tsan += $(CLANG_PACKAGES) $(PACKAGES_test)

.PHONY: tsan tsan-proofs tsan-ordinary tsan-build
tsan: tsan-proofs ## run all tests, and tsan-proofs, under ThreadSanitizer
	@$(MAKE) --no-print-directory SANITIZE=thread test

tsan-proofs: tsan-build tsan-ordinary ## run the stress, the interleavings and a user's program under ThreadSanitizer
	@$(SEEDED) TSAN_OPTIONS=halt_on_error=1 scripts/quietly 'tsan/check-user build/thread/tsan/user' \
	    $(TORTURE_TESTS:$(B)/%=build/thread/%) 'build/thread/torture/torture $(SECONDS) $(ROUNDS)' \
	    'build/thread/torture/torture-hooked 3 mock/@(kernel|hooks|wide)/*/@(roomy|tight)'

ifeq ($(SANITIZE),thread)
tsan-build: stress-build $(B)/tsan/user
else
tsan-build: | $(filter setup,$(MAKECMDGOALS))
	@$(MAKE) --no-print-directory SANITIZE=thread $@
endif

# Built by the command in docs/sanitizers.md, with none of this Makefile's flags.
build/thread/tsan/user: tsan/user.c build/thread/libpincache.so
	@mkdir -p $(@D)
	$(call say,CC)
	clang -fsanitize=thread -g -O1 -Iinclude $< -Lbuild/thread -Wl,-rpath,'$(CURDIR)/build/thread' -lpincache -o $@

# The same program on the ordinary library, which is the one that is installed: user-COMPILER-SANITIZER.
ORDINARY_USERS := $(addprefix build/tsan/user-,gcc-tsan clang-tsan gcc-asan clang-asan)
USER_PRELOADS := build/libpincache-hooks.so build/libpincache.so

ifeq ($(SANITIZE),)
tsan-ordinary: $(ORDINARY_USERS) build/tsan/user-static hooks ## run a user's program with TSan and ASan on the ordinary library
	@scripts/quietly 'tsan/check-user build/tsan/user-static' $(ORDINARY_USERS:%='tsan/check-user %') \
	    $(ORDINARY_USERS:%='PINCACHE_MONITOR=wide tsan/check-user % $(USER_PRELOADS)') \
	    'PINCACHE_MONITOR=hooks tsan/check-user build/tsan/user-gcc-tsan $(USER_PRELOADS)'
else
tsan-ordinary: | $(filter setup,$(MAKECMDGOALS))
	@$(MAKE) --no-print-directory SANITIZE= $@
endif

$(ORDINARY_USERS): build/tsan/user-%: tsan/user.c build/libpincache.so
	@mkdir -p $(@D)
	$(call say,CC)
	$(firstword $(subst -, ,$*)) -fsanitize=$(if $(filter %-tsan,$*),thread,address) -g -O1 -Iinclude $< \
	    -Lbuild -Wl,-rpath,'$(CURDIR)/build' -lpincache -o $@

build/tsan/user-static: tsan/user.c build/libpincache.a
	@mkdir -p $(@D)
	$(call say,CC)
	gcc -fsanitize=thread -g -O1 -Iinclude $^ -lurcu-bp -o $@
