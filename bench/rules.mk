# The benchmarks. UCX comes from UCX_PREFIX if that is set, else from conda-forge if micromamba exists, else the system.
BENCH := $(B)/bench
BENCH_PROGRAMS := $(addprefix $(BENCH)/,compare growth monitor peer_pincache peer_ucx peer_openmpi peer_mutex)
OPENMPI_FLAGS = $(addprefix -isystem ,$(shell mpicc --showme:incdirs))
UCX_DIR := $(abspath build/ucx$(subst /,-,$(UCX_PREFIX:%=-%)))
$(foreach goal,bench bench-build bench-targets bench-profile,$(eval PACKAGES_$(goal) += $(PEER_PACKAGES)))
PACKAGES_bench-profile += valgrind
HEADLINE_WORKLOADS := one 1k 100k 1m handle-1k hooks-one window-128 window-2048 handoff miss-1k evict memory-100k \
    reuse-hooks reuse-wide hooks-hit malloc-idle malloc-hooks

.PHONY: bench bench-build bench-targets bench-growth bench-profile
bench: bench-build ## compare speed and memory with UCX, Open MPI and a mutex (ONLY= names workloads)
	@echo "UCX $$(sed -n 's/^Version: //p' $(UCX_DIR)/version), Open MPI $$(pkg-config --modversion ompi)"; echo
	@$(BENCH)/compare $(BENCH) $(ONLY)
	@$(if $(ONLY),,echo; $(BENCH)/monitor && echo && LD_PRELOAD=$(B)/libpincache-hooks.so $(BENCH)/monitor)
	@$(if $(ONLY),,echo; $(BENCH)/pool)

bench-targets: bench-build ## the headline rows of bench, in half a minute
	@$(BENCH)/compare $(BENCH) $(HEADLINE_WORKLOADS)

bench-growth: $(BENCH)/growth ## how the cost of each call grows with regions, leases, threads, caches and history
	@$< $(ONLY)

bench-profile: $(BENCH)/peer_$(or $(PEER),pincache) hooks ## count instructions by callgrind (ONLY= workloads, PEER=ucx)
	@$(foreach workload,$(or $(ONLY),one),bench/profile $< $(workload) &&) :

bench-build: $(BENCH_PROGRAMS) $(BENCH)/pool hooks

$(UCX_DIR)/version: | $(filter setup,$(MAKECMDGOALS))
	scripts/find-ucx $(UCX_DIR) $(UCX_PREFIX)

$(BENCH)/ucx-choice: FORCE
	@mkdir -p $(@D)
	@echo '$(UCX_DIR)' | cmp -s - $@ || echo '$(UCX_DIR)' >$@

$(B)/obj/bench/peer_ucx.o: $(UCX_DIR)/version $(BENCH)/ucx-choice
$(B)/obj/bench/peer_ucx.o: private OBJECT_FLAGS = -isystem $(UCX_DIR)/include
$(B)/obj/bench/peer_openmpi.o tidy/bench/peer_openmpi.c: private OBJECT_FLAGS = $(OPENMPI_FLAGS)

$(addprefix $(BENCH)/,growth monitor peer_pincache): $(B)/libpincache.so
$(addprefix $(BENCH)/,growth monitor peer_pincache): private PEER_LIBRARIES = -L$(B) -Wl,-rpath,'$$ORIGIN/..' -lpincache
$(BENCH)/peer_ucx: private PEER_LIBRARIES = -L$(UCX_DIR)/lib -Wl,-rpath,$(UCX_DIR)/lib -lucs -lucm
$(BENCH)/peer_openmpi: private PEER_LIBRARIES = $(addprefix -L,$(shell mpicc --showme:libdirs)) -lopen-pal
$(BENCH)/compare: $(B)/obj/bench/plot.o
$(BENCH)/compare: private PEER_LIBRARIES = -lm
$(filter $(BENCH)/peer_%,$(BENCH_PROGRAMS)): $(B)/obj/bench/worker.o

$(BENCH_PROGRAMS): $(BENCH)/%: $(B)/obj/bench/%.o
	@mkdir -p $(@D)
	$(call say,LD)
	$(LINK) $(filter %.o,$^) $(PEER_LIBRARIES) -o $@
