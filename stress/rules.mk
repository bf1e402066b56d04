# The torture build of the library, and the programs that need its weak points. docs/correctness.md describes them.
TORTURE := $(B)/torture
TORTURE_FLAGS = $(LIBRARY_FLAGS) -DPINCACHE_TORTURE -U_FORTIFY_SOURCE
TORTURE_OBJECTS := $(patsubst %.c,$(B)/obj/torture/%.o,$(CORE_SOURCES) stress/taps.c)
TORTURE_WRAPPED := pthread_mutex_lock pthread_mutex_trylock pthread_mutex_unlock poll syscall
TORTURE_LIBRARY_LINK := $(TORTURE_WRAPPED:%=-Wl,--wrap=%) -lurcu-bp -ldl
TORTURE_SOURCES := $(wildcard stress/torture/*.c)
TORTURE_TESTS := $(patsubst stress/schedules/%.c,$(TORTURE)/%,$(wildcard stress/schedules/test_*.c))
STRESS_SOURCES := $(wildcard stress/schedules/*.c stress/host/*.c) $(TORTURE_SOURCES)
$(foreach goal,stress stress-guest stress-memory stress-fenced stress-hooks stress-host interleavings,\
    $(eval PACKAGES_$(goal) += libcmocka-dev))
PACKAGES_stress-guest += guest

SECONDS ?= 30
ROUNDS ?= *
SEEDED = $(if $(SEED),TEST_SEED='$(SEED)')

.PHONY: stress stress-guest stress-memory stress-fenced stress-hooks stress-host stress-build interleavings proofs
stress: $(TORTURE)/torture ## torture the tree, the cache and the pool (SECONDS=30, SEED=, ROUNDS='mock/kernel/*')
	@$(SEEDED) $< '$(SECONDS)' '$(ROUNDS)'

stress-guest: $(TORTURE)/torture $(TORTURE)/torture-hooked ## the stress with verbs, in the QEMU guest
	@$(SEEDED) TEST_REQUIRE=verbs scripts/softroce-run --timeout 0 sh -ec \
	    "$< '$(SECONDS)' 'verbs/$(ROUNDS)'; $<-hooked 1 'verbs/@(hooks|wide)/thread/*'"

stress-fenced: $(TORTURE)/torture ## the stress without membarrier
	@$(SEEDED) TEST_RESTRICT=no-membarrier $< '$(SECONDS)' 'mock/$(ROUNDS)'

stress-hooks: $(TORTURE)/torture-hooked ## the stress with libpincache-hooks, under the KERNEL, HOOKS and WIDE monitors
	@$(SEEDED) TEST_REQUIRE=hooks $< '$(SECONDS)' '*/@(kernel|hooks|wide)/*'

stress-host: $(TORTURE)/host $(TORTURE)/host-hooked ## see that a program which knows nothing of the cache cannot tell
	@$(SEEDED) $(TORTURE)/host '$(SECONDS)' kernel
	@$(SEEDED) $(TORTURE)/host-hooked '$(SECONDS)' kernel hooks wide

stress-memory: $(TORTURE)/torture ## the stress, and again for ten times as long, which must take no more memory
	@$(SEEDED) stress/compare-memory $< '$(SECONDS)' '$(ROUNDS)'

interleavings: $(TORTURE_TESTS) ## run the scripted schedules, the freeze tests and the linearizability check
	@$(SEEDED) scripts/quietly $^

PROOFS := mutants stress-guest tsan-proofs arm64 model fuzz stress stress-fenced stress-hooks stress-host interleavings
PACKAGES_proofs = $(foreach goal,$(PROOFS),$(PACKAGES_$(goal)))
proofs: SEED = 1
proofs: SECONDS = 6
proofs: $(PROOFS) ## a short, seeded run of each check in docs/correctness.md

stress-build: $(TORTURE)/torture $(TORTURE)/torture-hooked $(TORTURE_TESTS)

$(B)/obj/torture/%.o: %.c $(B)/flags
	@mkdir -p $(@D)
	$(call say,CC)
	$(COMPILE) $(TORTURE_FLAGS) -c $< -o $@

tidy/stress/taps.c: private OBJECT_FLAGS = -DPINCACHE_TORTURE
$(call objects,$(STRESS_SOURCES)) $(STRESS_SOURCES:%=tidy/%): private OBJECT_FLAGS = -Isrc -Istress -Itests -I.

$(TORTURE)/libpincache.so.$(ABI): $(TORTURE_OBJECTS) src/exports.map
	@mkdir -p $(@D)
	$(call say,LD)
	$(LINK) $(SHARED) $(filter %.o,$^) $(TORTURE_LIBRARY_LINK) -o $@

TORTURE_LINK = $(LINK) -Wl,--no-as-needed $^ -Wl,--enable-new-dtags,-rpath,'$$ORIGIN:$$ORIGIN/..' -lcmocka

$(TORTURE)/torture-hooked $(TORTURE)/host-hooked: $(B)/libpincache-hooks.so.$(ABI)

$(TORTURE)/torture $(TORTURE)/torture-hooked: $(call objects,$(TORTURE_SOURCES) $(wildcard src/verbs/*.c src/uring/*.c) \
    tools/copy/loopback.c tests/support/harness.c tests/support/deny.c) $(TORTURE)/libpincache.so.$(ABI)
	$(call say,LD)
	$(TORTURE_LINK) -Wl,--wrap=pincache_open -libverbs -luring -ldl -o $@

$(TORTURE)/host $(TORTURE)/host-hooked: $(call objects,$(wildcard stress/host/*.c)) $(TEST_SUPPORT) \
    $(TORTURE)/libpincache.so.$(ABI)
	$(call say,LD)
	$(TORTURE_LINK) -o $@

$(TORTURE)/test_%: $(B)/obj/stress/schedules/test_%.o $(call objects,stress/schedules/script.c) $(TEST_SUPPORT) \
    $(TORTURE)/libpincache.so.$(ABI)
	$(call say,LD)
	$(TORTURE_LINK) -o $@
