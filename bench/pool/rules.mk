# The pool's benchmark.
POOL_BENCH_SOURCES := $(wildcard bench/pool/*.c)
PACKAGES_bench-pool += $(PEER_PACKAGES)

.PHONY: bench-pool
bench-pool: $(BENCH)/pool ## compare the pool with malloc plus acquire, and with Open MPI's basic allocator
	@$<

$(B)/obj/bench/pool/basic.o tidy/bench/pool/basic.c: private OBJECT_FLAGS = $(OPENMPI_FLAGS)

$(BENCH)/pool: $(call objects,$(POOL_BENCH_SOURCES)) $(B)/libpincache.so
	@mkdir -p $(@D)
	$(call say,LD)
	$(LINK) $(filter %.o,$^) -L$(B) -Wl,-rpath,'$$ORIGIN/..' -lpincache \
	    $(addprefix -L,$(shell mpicc --showme:libdirs)) -lopen-pal -lm -o $@
