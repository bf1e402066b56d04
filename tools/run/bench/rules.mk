# The speed of pincache-run, on the fake device. UCX 1.22 is conda-forge's, and is left out where there is no micromamba.
PACKAGES_bench-run += libucx-dev

.PHONY: bench-run
bench-run: $(B)/pincache-run $(B)/run/compare $(B)/run/worker ## time plain verbs and UCX under pincache-run
	@newer=$$(! command -v micromamba >/dev/null || tools/run/tests/find-stack mpich); \
	    $(B)/run/compare $(B)/pincache-run $(B)/run/worker $${newer:+"$$newer/lib"}

$(B)/obj/tools/run/bench/%.o tidy/tools/run/bench/%: private OBJECT_FLAGS = -I.

$(B)/run/compare: $(B)/obj/tools/run/bench/compare.o
	@mkdir -p $(@D)
	$(call say,LD)
	$(LINK) $< -o $@

$(B)/run/worker: $(B)/obj/tools/run/bench/worker.o $(B)/libpincache.so $(B)/tests/libfake-verbs.so
	@mkdir -p $(@D)
	$(call say,LD)
	$(LINK) $< -L$(B) -Wl,-rpath,'$$ORIGIN/..' -lpincache $(LINK_FAKE_VERBS) -libverbs -lucp -o $@
